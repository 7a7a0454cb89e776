{{- with .Values.webhooks }}
{{- if .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "fiscalstream.metadata" (dict "root" $ "component" "webhooks") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls: [{hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}]
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /webhooks/
            pathType: Prefix
            backend: {service: {name: {{ $.Release.Name }}-ingress, port: {name: http}}}
{{- end }}
{{- end }}

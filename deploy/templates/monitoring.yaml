{{- if .Values.monitoring.podMonitors }}
{{- /* The rules expect one job for each service, and each monitor makes one. */}}
{{- range list "ingress" "worker" "archiver" }}
{{- $role := dict "root" $ "role" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "fiscalstream.metadata" $role | nindent 2 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "fiscalstream.labels" $role | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      # The rules follow an instance across restarts. A pod keeps its name, but not its address.
      relabelings: [{action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}]
{{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "fiscalstream.metadata" (dict "root" . "component" "alerts") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fiscalstream.metadata" (dict "root" . "component" "dashboard") | nindent 2 }}
    {{- with .Values.monitoring.dashboardLabels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  fiscalstream.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}

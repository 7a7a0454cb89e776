{{/* A Job for each volume whose ingress has been scaled away. The upgrade fails unless its spool is drained. */}}
{{- $prefix := printf "data-%s-ingress-" .Release.Name }}
{{- $numbers := list }}
{{- range .Values.ingress.drain }}
{{- $numbers = append $numbers (int .) }}
{{- end }}
{{- range (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "").items }}
{{- if and (regexMatch (printf "^%s[0-9]+$" (regexQuoteMeta $prefix)) .metadata.name) (not .metadata.deletionTimestamp) }}
{{- $numbers = append $numbers (trimPrefix $prefix .metadata.name | atoi) }}
{{- end }}
{{- end }}
{{- range $number := uniq $numbers }}
{{- if ge $number (int $.Values.ingress.replicas) }}
{{- $drain := dict "root" $ "role" "ingress" "component" "drain" "suffix" (printf "-%d" $number) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fiscalstream.metadata" $drain | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 10
  template:
    metadata: {{- include "fiscalstream.podMetadata" $drain | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "fiscalstream.pod" $drain | nindent 6 }}
        - {name: data, persistentVolumeClaim: {claimName: {{ $prefix }}{{ $number }}}}
      containers:
        # An ingress holds this lock until it has answered its last delivery, and may still be stopping.
        - command: [flock, /data/ingress/lock, fiscalstream]
          args: [spool, drain, --data-dir, /data/ingress]
          {{- include "fiscalstream.container" $drain | nindent 10 }}
            - {name: data, mountPath: /data}
{{- end }}
{{- end }}

{{- with .Values.backup }}
{{- if .url }}
{{- $backup := dict "root" $ "role" "backup" }}
{{- if and (hasPrefix "file:" .url) (not (and .claim (regexMatch "^file:///backup(/|$)" .url))) }}
{{- fail "a backup to a file needs a volume: set backup.claim, and a backup.url under file:///backup" }}
{{- end }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "fiscalstream.metadata" $backup | nindent 2 }}
spec:
  schedule: {{ quote .schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata: {{- include "fiscalstream.podMetadata" $backup | nindent 10 }}
        spec:
          restartPolicy: Never
          {{- include "fiscalstream.pod" $backup | nindent 10 }}
            {{- with .claim }}
            - {name: backup, persistentVolumeClaim: {claimName: {{ quote . }}}}
            {{- end }}
          containers:
            - args: [backup, {{ quote .url }}]
              {{- include "fiscalstream.container" $backup | nindent 14 }}
                {{- if .claim }}
                - {name: backup, mountPath: /backup}
                {{- end }}
{{- end }}
{{- end }}

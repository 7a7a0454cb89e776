{{- if int .Values.archiver.replicas }}
{{- $_ := required "set archive.url to where the XML files are to be kept, or archiver.replicas to 0 to keep none" .Values.archive.url }}
{{ include "fiscalstream.server" (dict "root" . "role" "archiver" "port" 8090 "whenDeleted" "Delete" "usesArchive" true) }}
{{- end }}

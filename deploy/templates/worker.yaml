{{/* Peers use a pod's IP address: it works while the pod is not ready, and no DNS cache delays it after a restart. */}}
{{- $address := .Values.ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}
{{- $env := list
  (dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP")))
  (dict "name" "FISCALSTREAM_ADVERTISED_URL" "value" (printf "http://%s:6066" $address))
  (dict "name" "FISCALSTREAM_API_URL" "value" (printf "http://%s:6066" $address))
  (dict "name" "FISCALSTREAM_INGRESS_URL" "value" (printf "http://%s-ingress:8080" .Release.Name))
}}
{{ include "fiscalstream.server" (dict "root" . "role" "worker" "port" 6066 "whenDeleted" "Delete" "usesArchive" true "env" $env) }}

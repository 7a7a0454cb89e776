{{/* A spool may hold the only copy of a delivery, so Kubernetes never deletes an ingress's volume. */}}
{{ include "fiscalstream.server" (dict "root" . "role" "ingress" "port" 8080 "whenDeleted" "Retain") }}

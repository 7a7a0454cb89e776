{{/* Each takes a dict with `root`, and `role`: ingress, worker, archiver or backup. `component` tells a role's other pods apart. */}}

{{- define "fiscalstream.name" -}}
{{ .root.Release.Name }}-{{ .component | default .role }}
{{- end }}

{{- define "fiscalstream.labels" -}}
app.kubernetes.io/name: fiscalstream
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component | default .role }}
{{- end }}

{{- define "fiscalstream.metadata" -}}
name: {{ include "fiscalstream.name" . }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "fiscalstream.labels" . | nindent 2 }}
{{- end }}

{{- define "fiscalstream.podMetadata" -}}
labels: {{- include "fiscalstream.labels" . | nindent 2 }}
annotations: {{ toJson (get .root.Values .role).podAnnotations }}
{{- end }}

{{/* A pod's spec, but for its containers. It ends with the volumes, so that more can follow. */}}
{{- define "fiscalstream.pod" -}}
{{- $role := get .root.Values .role -}}
{{- with $role.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson $role.nodeSelector }}
tolerations: {{ toJson $role.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: tmp, emptyDir: {}}
  {{- with $role.secret }}
  - {name: secret, secret: {secretName: {{ quote . }}, defaultMode: 288}} # 0440
  {{- end }}
{{- end }}

{{/* A container, but for its command. `env` adds variables. It ends with the mounts, so that more can follow. */}}
{{- define "fiscalstream.container" -}}
{{- $role := get .root.Values .role -}}
{{- $settings := mergeOverwrite (deepCopy .root.Values.settings) $role.settings -}}
{{- $_ := required "set settings.KAFKA_BOOTSTRAP to your Kafka's host:port" $settings.KAFKA_BOOTSTRAP -}}
name: {{ .component | default .role }}
image: {{ required "set image to your build of the Dockerfile" .root.Values.image | quote }}
resources: {{ toJson $role.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
envFrom: {{ toJson $role.envFrom }}
env:
  {{- range concat (.env | default list) $role.env }}
  - {{ toJson . }}
  {{- end }}
  {{- if $role.secret }}
  - {name: FISCALSTREAM_SECRETS_DIR, value: /etc/fiscalstream}
  {{- end }}
  {{- range $name, $value := $settings }}
  {{- if regexMatch "(?i)_(SECRET|TOKEN|PASSWORD)$" $name }}
  {{- fail (printf "%s is a secret: put it in the role's Secret, as FISCALSTREAM_%s" $name $name) }}
  {{- end }}
  {{- if not (kindIs "invalid" $value) }}
  - name: FISCALSTREAM_{{ $name }}
    value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
  {{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if $role.secret }}
  - {name: secret, mountPath: /etc/fiscalstream, readOnly: true}
  {{- end }}
{{- end }}

{{/* What the services share: Services, a disruption budget and a StatefulSet. Also takes `port`, `whenDeleted` and `usesArchive`. */}}
{{- define "fiscalstream.server" -}}
{{- $role := get .root.Values .role -}}
{{- if ne .role "archiver" }}
{{- $_ := required (printf "set %s.secret to the name of its Secret" .role) $role.secret }}
{{- end }}
{{- $archive := and .usesArchive .root.Values.archive | default dict }}
{{- with $archive.url }}
{{- if and (hasPrefix "file:" .) (not (and $archive.claim (regexMatch "^file:///archive(/|$)" .))) }}
{{- fail "an archive in files needs a volume: set archive.claim, and an archive.url under file:///archive" }}
{{- end }}
{{- $_ := set $ "env" (append ($.env | default list) (dict "name" "FISCALSTREAM_ARCHIVE_URL" "value" .)) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata: {{- include "fiscalstream.metadata" . | nindent 2 }}
spec:
  selector: {{- include "fiscalstream.labels" . | nindent 4 }}
  ports: [{name: http, port: {{ .port }}, targetPort: http}]
---
# Gives each pod a name, ready or not.
apiVersion: v1
kind: Service
metadata: {{- include "fiscalstream.metadata" (merge (dict "suffix" "-pods") .) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "fiscalstream.labels" . | nindent 4 }}
  ports: [{name: http, port: {{ .port }}, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fiscalstream.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "fiscalstream.labels" . | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fiscalstream.metadata" . | nindent 2 }}
spec:
  replicas: {{ $role.replicas }}
  serviceName: {{ include "fiscalstream.name" . }}-pods
  # Pods start together. An update still replaces one at a time, each after the last is ready.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: {{ .whenDeleted }}}
  selector:
    matchLabels: {{- include "fiscalstream.labels" . | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $role.storage }}}}
        {{- with $role.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  template:
    metadata: {{- include "fiscalstream.podMetadata" . | nindent 6 }}
    spec:
      {{- include "fiscalstream.pod" . | nindent 6 }}
        {{- with $archive.claim }}
        - {name: archive, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "fiscalstream.labels" $ | nindent 14 }}
        {{- end }}
      containers:
        - args: [{{ .role }}, --host, {{ .root.Values.ipv6 | ternary "::" "0.0.0.0" | quote }}, --port, "{{ .port }}", --data-dir, /data/{{ .role }}]
          ports: [{name: http, containerPort: {{ .port }}}]
          # /healthz is 200 all through a restore, so no probe kills one, however long it takes.
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 3}
          # Requests keep coming until every node and load balancer has heard that the pod is going.
          lifecycle: {preStop: {exec: {command: [sleep, "15"]}}}
          {{- include "fiscalstream.container" . | nindent 10 }}
            - {name: data, mountPath: /data}
            {{- if $archive.claim }}
            - {name: archive, mountPath: /archive}
            {{- end }}
{{- end }}

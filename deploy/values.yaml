# docs/kubernetes.md explains these.

# Build it from the Dockerfile and push it to your registry. Give each build its own tag.
image: ""
imagePullSecrets: []

# For every pod: the names of docs/settings.md, without FISCALSTREAM_. KAFKA_BOOTSTRAP is required.
# Secrets are refused here, and go in each role's Secret.
settings:
  REPLICATION_FACTOR: 3
  # MASK_EMAIL_ADDRESSES: true # see docs/personal-data.md

# Where the XML and PDF files are kept, for the archivers and the workers.
archive:
  # s3://bucket/path, or file:///archive with `claim`. Required, unless archiver.replicas is 0.
  url: ""
  # An existing PersistentVolumeClaim that all those pods can mount at once (ReadWriteMany), at /archive.
  claim: ""

# Set this where pods have IPv6 addresses.
ipv6: false

ingress:
  replicas: 2
  # The name of a Secret, which is required. It is mounted at /etc/fiscalstream. A key named like
  # FISCALSTREAM_APPS__SHOP__SECRET is a setting, and any other is a file, such as a certificate.
  secret: ""
  # Added to the settings above, for this role.
  settings: {}
  # More variables, as a container takes them.
  env: []
  envFrom: []
  # An existing one, such as that of an IAM role.
  serviceAccountName: ""
  # Must hold SPOOL_MIB and QUARANTINE_MIB, with room to spare.
  storage: 4Gi
  storageClassName: ""
  # Numbers of removed pods whose spools are to be drained. `helm upgrade` finds them by itself: this is
  # for tools that only render the chart, such as Argo CD.
  drain: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  # Required, with FISCALSTREAM_API_TOKEN.
  secret: ""
  settings: {}
  env: []
  # For the archive's AWS_* variables: [{secretRef: {name: ...}}]
  envFrom: []
  serviceAccountName: ""
  # docs/performance.md has the sizes. A worker holds its own partitions and its standbys.
  storage: 20Gi
  storageClassName: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

archiver:
  replicas: 1
  # For its Kafka login, if it needs one.
  secret: ""
  settings: {}
  env: []
  # For the archive's AWS_* variables.
  envFrom: []
  serviceAccountName: ""
  # Scratch space for its list of downloads: about 1 GiB for a million documents that wait.
  storage: 4Gi
  storageClassName: ""
  resources:
    requests: {cpu: 250m, memory: 300Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

backup:
  # s3://bucket/path, or file:///backup with `claim`. With none, no backup is made.
  url: ""
  schedule: "17 * * * *"
  # An existing PersistentVolumeClaim, mounted at /backup.
  claim: ""
  secret: ""
  settings: {}
  env: []
  # For the AWS_* variables: [{secretRef: {name: ...}}]
  envFrom: []
  serviceAccountName: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# With a host, a Kubernetes Ingress that exposes /webhooks/ and nothing else.
webhooks:
  host: ""
  tlsSecret: ""
  className: ""
  annotations: {}

monitoring:
  # This and `rules` need the Prometheus Operator.
  podMonitors: false
  # The rules cover every installation that a Prometheus scrapes, so turn them on in one release only.
  rules: false
  # Those by which your Prometheus selects monitors and rules.
  labels: {}
  # A ConfigMap with the Grafana dashboard. It too covers every installation.
  dashboard: false
  # Those by which your Grafana's sidecar finds dashboards.
  dashboardLabels: {grafana_dashboard: "1"}

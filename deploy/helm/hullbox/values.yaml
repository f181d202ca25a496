# Built from deploy/Containerfile. The tag defaults to the chart's appVersion.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where clients reach the server, such as https://sandboxes.example.com. Sandboxes' names end in its host.
publicUrl: ""

database:
  # A secret that exists already, with a postgresql:// URL under that key.
  secret: ""
  key: url

s3:
  # s3://bucket or s3://bucket/prefix
  url: ""
  region: us-east-1
  # For a server other than AWS.
  endpoint: ""
  # A secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it empty for workload identity.
  credentialsSecret: ""

# Two ReadWriteMany claims, which the user 10001 must be able to write. Uninstalling leaves them.
# On NFS, mount both with lookupcache=positive.
storage:
  # The keys, and uploads for builds. Only the replicas mount it.
  shared: {existingClaim: "", storageClass: "", size: 50Gi}
  # Users' volumes. It needs working file locks, and must not squash root.
  volumes: {existingClaim: "", storageClass: "", size: 200Gi}

# Any of docs/settings.md, for replicas and workers alike, as in {pool_size: 8}.
settings:
  log_format: json

# Secrets with ca.crt, tls.crt and tls.key, for api.hullbox.internal and worker.hullbox.internal.
# With neither, the chart makes them once, valid for ten years.
clusterTls:
  apiSecret: ""
  workerSecret: ""

# On both service accounts, as for workload identity.
serviceAccountAnnotations: {}

api:
  replicas: 2
  # A secret with tls.crt and tls.key, for replicas that serve TLS themselves, as behind a load balancer that passes TCP.
  # They take up a renewal without a restart.
  tlsSecret: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  service:
    type: ClusterIP
    nodePort: null

worker:
  # On each node. btrfs or XFS is best.
  dataDir: /var/lib/hullbox
  drainTimeoutSeconds: 600
  # OnDelete keeps the workers as they are during an upgrade, so that the replicas can go first.
  updateStrategy: RollingUpdate
  # VMs are not counted here: they have cgroups of their own, so give workers nodes to themselves.
  # Set no limits on a node with cgroups v1. There those cgroups are inside the container's, so they would share them.
  resources:
    requests: {cpu: "1", memory: 1Gi}
  nodeSelector:
    hullbox/worker: "true"
  tolerations:
    - {key: hullbox/worker, operator: Exists}
  priorityClassName: system-node-critical

ingress:
  enabled: true
  className: ""
  annotations: {}
  # A certificate for the host of publicUrl and for *.host.
  tlsSecret: ""

networkPolicy:
  enabled: true
  # Peers that may read the metrics, which take no key.
  metricsFrom: []

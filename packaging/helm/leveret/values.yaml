# Three nodes survive the loss of one, and five the loss of two. Before you lower the number, read docs/installing.md.
replicas: 3

image:
  repository: leveret
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The user is created at the first start only. Later, change its password with `rabbitmqctl change_password`.
auth:
  username: admin
  # What you leave empty is generated once, and kept over upgrades.
  password: ""
  clusterSecret: ""
  # A Secret with the keys `password` and `cluster-secret`, in place of those two values. Use it with `helm template`
  # and with tools built on that, such as Argo CD, which would generate new values every time.
  existingSecret: ""

# The text of a rabbitmq.conf. Leave the ports, the default user and the cluster's nodes to the chart.
config: ""

# Definitions to import at every start. If they have users at the first start, auth.username is not created.
definitions:
  # JSON text, as from `--set-file definitions.content=definitions.json`.
  content: ""
  # A Secret with the key `definitions.json`, in place of content.
  existingSecret: ""

# Each opens its port, and with tls.existingSecret the one in brackets too. AMQP 1.0 is always on the AMQP ports.
protocols:
  # 1883 (8883)
  mqtt: false
  # 61613 (61614)
  stomp: false
  # Over WebSocket: 15675 (15676), and 15674 (15673).
  webMqtt: false
  webStomp: false

tls:
  # A Secret with the keys `tls.crt` and `tls.key`. It opens the ports 5671 and 15671.
  existingSecret: ""
  # Whether clients on 5671, 8883 and 61614 must show a certificate from the authority in that Secret's `ca.crt`.
  requireClientCertificate: false
  # Whether the client Service leaves out the ports without TLS.
  only: false

# More variables for the broker, such as {name: LEVERET_LOG_FORMAT, value: json}.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Every node holds all durable data. Kubernetes does not let an upgrade change these values.
persistence:
  enabled: true
  size: 8Gi
  # The default is the Kubernetes cluster's default class.
  storageClass: ""

# Publishers are blocked at 60% of the memory limit.
resources:
  requests:
    cpu: 250m
    memory: 1Gi
  limits:
    memory: 1Gi

service:
  type: ClusterIP
  annotations: {}

# This needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # The figures of each queue, which some panels and alerts need. They are about 20 series a queue.
  perQueue: true
  labels: {}

# It lets one node be evicted at a time. With fewer than three nodes there is none, since none can be spared.
podDisruptionBudget:
  enabled: true

# A node that is told to stop waits until the others can do without it, for all but the last 30 of these seconds.
# It is then drained, for up to 15.
terminationGracePeriodSeconds: 180

startupProbe:
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 300
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: 2

# Whether the nodes must be on different machines: `required`, `preferred` or `none`. `affinity` replaces this.
antiAffinity: preferred
affinity: {}
topologySpreadConstraints: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# These meet the `restricted` Pod Security Standard. Where the platform assigns ids, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

clusterDomain: cluster.local
fullnameOverride: ""

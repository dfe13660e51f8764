# Turns on what the chart's defaults leave off, for scripts/check-packages.
replicas: 5
image:
  pullSecrets: [{name: registry}]
config: |
  heartbeat = 30
definitions:
  content: |
    {"queues": [{"vhost": "/", "name": "orders", "durable": true, "auto_delete": false, "arguments": {}}]}
protocols: {mqtt: true, stomp: true, webMqtt: true, webStomp: true}
tls: {existingSecret: certificate, requireClientCertificate: true, only: true}
extraEnv: [{name: LEVERET_LOG_FORMAT, value: json}]
extraVolumes: [{name: backups, emptyDir: {}}]
extraVolumeMounts: [{name: backups, mountPath: /backups}]
persistence: {storageClass: fast}
service:
  type: LoadBalancer
  annotations: {purpose: check}
serviceMonitor:
  enabled: true
  labels: {release: prometheus}
antiAffinity: required
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {app.kubernetes.io/name: leveret}}
nodeSelector: {disk: ssd}
tolerations: [{key: brokers, operator: Exists}]
priorityClassName: high
podAnnotations: {purpose: check}
podLabels: {purpose: check}

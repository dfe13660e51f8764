{{- if and (or .Values.tls.only .Values.tls.requireClientCertificate) (not .Values.tls.existingSecret) }}
{{- fail "tls.only and tls.requireClientCertificate need tls.existingSecret" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leveret.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "leveret.selector" . | nindent 4 }}
  ports:
    {{- if not .Values.tls.only }}
    - {name: amqp, port: 5672, targetPort: amqp}
    - {name: http, port: 15672, targetPort: http}
    {{- end }}
    {{- if .Values.tls.existingSecret }}
    - {name: amqps, port: 5671, targetPort: amqps}
    - {name: https, port: 15671, targetPort: https}
    {{- end }}
    {{- range include "leveret.protocolPorts" . | fromYamlArray }}
    {{- if or .tls (not $.Values.tls.only) }}
    - {name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }}}
    {{- end }}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leveret.name" . }}-nodes
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  # No node is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "leveret.selector" . | nindent 4 }}
  ports:
    - {name: cluster, port: 25672, targetPort: cluster}
    # Metrics need no login, so they stay off the Service that may be a load balancer.
    - {name: prometheus, port: 15692, targetPort: prometheus}

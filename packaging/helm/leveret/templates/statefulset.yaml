{{- $name := include "leveret.name" . }}
{{- $definitions := or .Values.definitions.content .Values.definitions.existingSecret }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ int .Values.replicas }}
  # One node alone never becomes ready, so the next must not wait for that.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "leveret.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "leveret.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The broker reads its settings only at start-up.
        checksum/config: {{ list .Values.config .Values.definitions.content | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service's variables, such as LEVERET_PORT, would look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if .Values.affinity }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- else if eq .Values.antiAffinity "required" }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "leveret.selector" . | nindent 18 }}
      {{- else if eq .Values.antiAffinity "preferred" }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "leveret.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: leveret
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: LEVERET_CLUSTER_ADVERTISE
              value: $(POD_NAME).{{ include "leveret.domain" . }}
            - name: LEVERET_CLUSTER_PEERS
              value: {{ include "leveret.peers" . | quote }}
            - name: LEVERET_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: {name: {{ include "leveret.secretName" . | quote }}, key: cluster-secret}
            - name: LEVERET_DEFAULT_USER
              value: {{ .Values.auth.username | quote }}
            - name: LEVERET_DEFAULT_PASS
              valueFrom:
                secretKeyRef: {name: {{ include "leveret.secretName" . | quote }}, key: password}
            - name: LEVERET_PROMETHEUS_PORT
              value: "15692"
            {{- if not (regexMatch "(?m)^\\s*cluster_name\\s*=" .Values.config) }}
            - name: LEVERET_CLUSTER_NAME
              value: {{ $name | quote }}
            {{- end }}
            {{- if $definitions }}
            - name: LEVERET_LOAD_DEFINITIONS
              value: /etc/leveret/definitions/definitions.json
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - name: LEVERET_TLS_CERTIFICATE
              value: /etc/leveret/tls/tls.crt
            - name: LEVERET_TLS_KEY
              value: /etc/leveret/tls/tls.key
            {{- end }}
            {{- if .Values.tls.requireClientCertificate }}
            - name: LEVERET_TLS_CLIENT_CA
              value: /etc/leveret/tls/ca.crt
            - name: LEVERET_TLS_REQUIRE_CLIENT_CERTIFICATE
              value: "true"
            {{- end }}
            {{- range include "leveret.protocolPorts" . | fromYamlArray }}
            - name: LEVERET_{{ .name | replace "-" "_" | upper }}_PORT
              value: {{ .port | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: prometheus, containerPort: 15692}
            - {name: cluster, containerPort: 25672}
            {{- if .Values.tls.existingSecret }}
            - {name: amqps, containerPort: 5671}
            - {name: https, containerPort: 15671}
            {{- end }}
            {{- range include "leveret.protocolPorts" . | fromYamlArray }}
            - {name: {{ .name }}, containerPort: {{ .port }}}
            {{- end }}
          {{- range $probe, $path := dict "startupProbe" "live" "livenessProbe" "live" "readinessProbe" "ready" }}
          {{ $probe }}:
            httpGet: {path: /health/{{ $path }}, port: prometheus}
            {{- with get $.Values $probe }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- if ge (int .Values.replicas) 3 }}
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - >-
                    rabbitmq-upgrade await_online_quorum_plus_one --timeout {{ sub (int .Values.terminationGracePeriodSeconds) 30 }};
                    rabbitmq-upgrade drain --timeout 15
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.config }}
            - {name: config, mountPath: /etc/rabbitmq/rabbitmq.conf, subPath: rabbitmq.conf, readOnly: true}
            {{- end }}
            {{- if $definitions }}
            - {name: definitions, mountPath: /etc/leveret/definitions, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/leveret/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- if .Values.config }}
        - name: config
          configMap: {name: {{ $name }}}
        {{- end }}
        {{- if $definitions }}
        - name: definitions
          secret: {secretName: {{ .Values.definitions.existingSecret | default (printf "%s-definitions" $name) | quote }}}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
  {{- end }}

{{/* At most 52 characters, since Kubernetes adds a hash of 11 to a StatefulSet's name to make a label. */}}
{{- define "leveret.name" -}}
{{- $name := ternary .Release.Name (printf "%s-leveret" .Release.Name) (contains "leveret" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "leveret.selector" -}}
app.kubernetes.io/name: leveret
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "leveret.labels" -}}
{{ include "leveret.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "leveret.secretName" -}}
{{- .Values.auth.existingSecret | default (include "leveret.name" .) -}}
{{- end }}

{{/* What follows a pod's name in its address. */}}
{{- define "leveret.domain" -}}
{{ include "leveret.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "leveret.peers" -}}
{{- range $index := until (int .Values.replicas) -}}
{{ if $index }},{{ end }}{{ include "leveret.name" $ }}-{{ $index }}.{{ include "leveret.domain" $ }}
{{- end -}}
{{- end }}

{{/* The ports of MQTT, STOMP and WebSocket that are open, as a list in YAML. */}}
{{- define "leveret.protocolPorts" -}}
{{- $all := dict "mqtt" (list 1883 8883) "stomp" (list 61613 61614) "webMqtt" (list 15675 15676) "webStomp" (list 15674 15673) }}
{{- range $protocol, $ports := $all }}
{{- if index $.Values.protocols $protocol }}
- {name: {{ kebabcase $protocol }}, port: {{ first $ports }}, tls: false}
{{- if $.Values.tls.existingSecret }}
- {name: {{ kebabcase $protocol }}s, port: {{ last $ports }}, tls: true}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

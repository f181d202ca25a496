{{/* Each takes (list $ COMPONENT). */}}
{{- define "hullbox.selector" -}}
app.kubernetes.io/name: hullbox
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "hullbox.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels:
  {{- include "hullbox.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "hullbox.claim" -}}
{{ (get (first .).Values.storage (last .)).existingClaim | default (printf "%s-%s" (first .).Release.Name (last .)) }}
{{- end }}

{{/* The rest take $. */}}
{{- define "hullbox.pod" -}}
# Kubernetes would add HULLBOX_API_PORT and the like, which are no settings.
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "hullbox.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "hullbox.unprivileged" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "hullbox.database" -}}
- name: HULLBOX_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ .Values.database.secret | quote }}, key: {{ .Values.database.key | quote }}}
{{- end }}

{{/* It ends with the list `env`, for the caller to go on with. */}}
{{- define "hullbox.env" -}}
{{- with .Values.s3.credentialsSecret -}}
envFrom:
  - secretRef: {name: {{ . | quote }}}
{{ end -}}
env:
  - {name: AWS_REGION, value: {{ .Values.s3.region | quote }}}
  - {name: HULLBOX_S3_URL, value: {{ .Values.s3.url | quote }}}
  - {name: HULLBOX_S3_ENDPOINT, value: {{ .Values.s3.endpoint | quote }}}
  - {name: HULLBOX_CLUSTER_TLS_DIR, value: /mnt/cluster-tls}
  - {name: HULLBOX_VOLUMES_DIR, value: /mnt/volumes}
  - {name: HULLBOX_METRICS_LISTEN, value: "0.0.0.0:4857"}
  {{- range $name, $value := .Values.settings }}
  - name: HULLBOX_{{ upper $name }}
    {{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
    value: {{ kindIs "slice" $value | ternary (join "," $value) $text | replace "$" "$$" | quote }}
  {{- end }}
{{- end }}

{{- define "hullbox.probes" -}}
# A first start copies disks or waits for the others.
startupProbe:
  httpGet: {path: /livez, port: metrics}
  periodSeconds: 2
  failureThreshold: 900
livenessProbe:
  httpGet: {path: /livez, port: metrics}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

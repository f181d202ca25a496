{{- if ne (empty .Values.clusterTls.apiSecret) (empty .Values.clusterTls.workerSecret) }}
{{- fail "Set both clusterTls.apiSecret and clusterTls.workerSecret, or neither." }}
{{- end }}
{{- if not .Values.clusterTls.apiSecret }}
{{- $kept := dict }}
{{- range list "api" "worker" }}
{{- $_ := set $kept . (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $.Release.Name .)).data }}
{{- end }}
{{- /* The authority's key is not kept, so either both are kept or both are new. */}}
{{- $authority := genCA "Hullbox cluster" 3650 }}
{{- range $role := list "api" "worker" }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "hullbox.metadata" (list $ (printf "%s-tls" $role)) | nindent 2 }}
data:
  {{- if and $kept.api $kept.worker }}
  {{- toYaml (get $kept $role) | nindent 2 }}
  {{- else }}
  {{- $name := printf "%s.hullbox.internal" $role }}
  {{- $own := genSignedCert $name nil (list $name) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $own.Cert }}
  tls.key: {{ b64enc $own.Key }}
  {{- end }}
{{- end }}
{{- end }}

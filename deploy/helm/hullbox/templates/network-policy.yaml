{{- if .Values.networkPolicy.enabled }}
{{- /* What sandboxes may reach is the gateway's to decide, so these leave outgoing traffic alone. */}}
{{- range $own, $other := dict "api" "worker" "worker" "api" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hullbox.metadata" (list $ $own) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hullbox.selector" (list $ $own) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: cluster}]
      from:
        - podSelector:
            matchLabels:
              {{- include "hullbox.selector" (list $ $other) | nindent 14 }}
    {{- if eq $own "api" }}
    - ports: [{port: http}]
    {{- with $.Values.networkPolicy.metricsFrom }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}

{{- range list "api" "worker" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hullbox.metadata" (list $ .) | nindent 2 }}
  annotations: {{ toJson $.Values.serviceAccountAnnotations }}
---
{{- end }}
# A worker looks whether its node is cordoned.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}-{{ .Release.Name }}-worker
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Namespace }}-{{ .Release.Name }}-worker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Namespace }}-{{ .Release.Name }}-worker
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-worker, namespace: {{ .Release.Namespace | quote }}}

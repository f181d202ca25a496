apiVersion: batch/v1
kind: Job
metadata:
  {{- include "hullbox.metadata" (list . "migration") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 5
  activeDeadlineSeconds: 3600
  template:
    metadata:
      labels:
        {{- include "hullbox.selector" (list . "migration") | nindent 8 }}
    spec:
      {{- include "hullbox.pod" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.api.nodeSelector }}
      tolerations: {{ toJson .Values.api.tolerations }}
      containers:
        - name: migration
          {{- include "hullbox.image" . | nindent 10 }}
          args: [cluster, upgrade-database]
          env:
            {{- include "hullbox.database" . | nindent 12 }}
          securityContext:
            {{- include "hullbox.unprivileged" . | nindent 12 }}

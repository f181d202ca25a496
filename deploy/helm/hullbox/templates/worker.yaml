{{- $worker := list . "worker" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "hullbox.metadata" $worker | nindent 2 }}
spec:
  # Two workers cannot share a node's data directory, so there is no surge.
  updateStrategy:
    type: {{ .Values.worker.updateStrategy | default "RollingUpdate" }}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "hullbox.selector" $worker | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hullbox.selector" $worker | nindent 8 }}
    # Never set hostPID. VMs must end with the container, since their watchdog does.
    spec:
      {{- include "hullbox.pod" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-worker
      # The process that watches the node has dropped root, and must still read the token.
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      priorityClassName: {{ .Values.worker.priorityClassName | quote }}
      terminationGracePeriodSeconds: {{ add 90 .Values.worker.drainTimeoutSeconds }}
      nodeSelector: {{ toJson .Values.worker.nodeSelector }}
      tolerations: {{ toJson .Values.worker.tolerations }}
      containers:
        - name: worker
          {{- include "hullbox.image" . | nindent 10 }}
          args: [worker]
          {{- include "hullbox.env" . | nindent 10 }}
            - {name: HULLBOX_DATA_DIR, value: {{ .Values.worker.dataDir | quote }}}
            - {name: HULLBOX_API_ADDRESS, value: "{{ .Release.Name }}-replicas:4856"}
            - {name: HULLBOX_DRAIN_TIMEOUT_SECONDS, value: {{ .Values.worker.drainTimeoutSeconds | quote }}}
            - {name: HULLBOX_WATCH_NODE, value: "true"}
            - name: HULLBOX_WORKER_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HULLBOX_WORKER_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: cluster, containerPort: 4856}
            - {name: metrics, containerPort: 4857} # Only the probes. Replicas have the workers' figures.
          {{- include "hullbox.probes" . | nindent 10 }}
          resources: {{ toJson .Values.worker.resources }}
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: cluster-tls, mountPath: /mnt/cluster-tls, readOnly: true}
            - {name: volumes, mountPath: /mnt/volumes}
            - {name: data, mountPath: {{ .Values.worker.dataDir | quote }}}
      volumes:
        - name: cluster-tls
          secret:
            secretName: {{ .Values.clusterTls.workerSecret | default (printf "%s-worker-tls" .Release.Name) | quote }}
            defaultMode: 256 # 0400
        - name: volumes
          persistentVolumeClaim: {claimName: {{ include "hullbox.claim" (list . "volumes") | quote }}}
        - name: data
          hostPath: {path: {{ .Values.worker.dataDir | quote }}, type: DirectoryOrCreate}

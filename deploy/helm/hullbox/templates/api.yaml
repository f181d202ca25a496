{{- $api := list . "api" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hullbox.metadata" $api | nindent 2 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "hullbox.selector" $api | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hullbox.selector" $api | nindent 8 }}
    spec:
      {{- include "hullbox.pod" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-api
      automountServiceAccountToken: false
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      terminationGracePeriodSeconds: {{ add 40 (get .Values.settings "shutdown_grace_seconds" | default 20) }}
      nodeSelector: {{ toJson .Values.api.nodeSelector }}
      tolerations: {{ toJson .Values.api.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hullbox.selector" $api | nindent 14 }}
      containers:
        - name: api
          {{- include "hullbox.image" . | nindent 10 }}
          args: [serve, --role, api]
          {{- include "hullbox.env" . | nindent 10 }}
            {{- include "hullbox.database" . | nindent 12 }}
            - {name: HULLBOX_LISTEN, value: "0.0.0.0:4855"}
            - {name: HULLBOX_PUBLIC_URL, value: {{ .Values.publicUrl | quote }}}
            - {name: HULLBOX_DATA_DIR, value: /mnt/shared}
            {{- if .Values.api.tlsSecret }}
            - {name: HULLBOX_TLS_CERT_PATH, value: /mnt/tls/tls.crt}
            - {name: HULLBOX_TLS_KEY_PATH, value: /mnt/tls/tls.key}
            {{- end }}
          ports:
            - {name: http, containerPort: 4855}
            - {name: cluster, containerPort: 4856}
            - {name: metrics, containerPort: 4857}
          {{- include "hullbox.probes" . | nindent 10 }}
          lifecycle:
            # Requests arrive until the ingress has heard that the pod is going.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson .Values.api.resources }}
          securityContext:
            {{- include "hullbox.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: cluster-tls, mountPath: /mnt/cluster-tls, readOnly: true}
            - {name: shared, mountPath: /mnt/shared}
            - {name: volumes, mountPath: /mnt/volumes}
            {{- if .Values.api.tlsSecret }}
            # Mount the whole secret. A file that is mounted with subPath never gets a renewal.
            - {name: tls, mountPath: /mnt/tls, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.api.tlsSecret }}
        - name: tls
          secret: {secretName: {{ . | quote }}, defaultMode: 288} # 0440
        {{- end }}
        - name: cluster-tls
          secret:
            secretName: {{ .Values.clusterTls.apiSecret | default (printf "%s-api-tls" .Release.Name) | quote }}
            defaultMode: 288 # 0440
        - name: shared
          persistentVolumeClaim: {claimName: {{ include "hullbox.claim" (list . "shared") | quote }}}
        - name: volumes
          persistentVolumeClaim: {claimName: {{ include "hullbox.claim" (list . "volumes") | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hullbox.metadata" $api | nindent 2 }}
spec:
  type: {{ .Values.api.service.type }}
  selector:
    {{- include "hullbox.selector" $api | nindent 4 }}
  ports:
    - name: http
      port: 4855
      targetPort: http
      {{- with .Values.api.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
# Workers keep a connection to every replica, so that the loss of one costs no renewal.
apiVersion: v1
kind: Service
metadata:
  {{- include "hullbox.metadata" (list . "replicas") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "hullbox.selector" $api | nindent 4 }}
  ports:
    - {name: cluster, port: 4856, targetPort: cluster}
    - {name: metrics, port: 4857, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hullbox.metadata" $api | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "hullbox.selector" $api | nindent 6 }}

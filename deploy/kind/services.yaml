# PostgreSQL, an S3 server and the two claims, with no redundancy.
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      enableServiceLinks: false
      containers:
        - name: postgres
          image: postgres:17
          env:
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: services, key: POSTGRES_PASSWORD}}
          readinessProbe: {tcpSocket: {port: 5432}}
          volumeMounts: [{name: data, mountPath: /var/lib/postgresql/data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: s3}
spec:
  selector: {app: s3}
  ports: [{port: 8333}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: s3}
spec:
  serviceName: s3
  selector: {matchLabels: {app: s3}}
  template:
    metadata: {labels: {app: s3}}
    spec:
      enableServiceLinks: false
      containers:
        - name: s3
          image: chrislusf/seaweedfs:4.18
          args: [server, -s3, -ip=127.0.0.1, -s3.ip.bind=0.0.0.0, -volume.max=0, -master.volumeSizeLimitMB=1024]
          envFrom: [{secretRef: {name: s3}}]
          readinessProbe: {tcpSocket: {port: 8333}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: hullbox-shared}
spec: {accessModes: [ReadWriteMany], capacity: {storage: 50Gi}, hostPath: {path: /claims/shared}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 50Gi}}, storageClassName: "", volumeName: hullbox-shared}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: hullbox-volumes}
spec: {accessModes: [ReadWriteMany], capacity: {storage: 50Gi}, hostPath: {path: /claims/volumes}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: volumes}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 50Gi}}, storageClassName: "", volumeName: hullbox-volumes}

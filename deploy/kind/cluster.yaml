# `up` fills in CLAIMS.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: hullbox
nodes:
  - role: control-plane
    extraPortMappings:
      - {containerPort: 30855, hostPort: 4855, listenAddress: 127.0.0.1}
  - &worker
    role: worker
    labels: {hullbox/worker: "true"}
    extraMounts:
      - {hostPath: CLAIMS, containerPath: /claims}
  - *worker

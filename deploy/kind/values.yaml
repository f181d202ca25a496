image: {repository: hullbox, tag: kind, pullPolicy: Never}
publicUrl: http://hullbox.localhost:4855
database: {secret: services}
s3: {url: "s3://hullbox", endpoint: "http://s3:8333", credentialsSecret: s3}
storage:
  shared: {existingClaim: shared}
  volumes: {existingClaim: volumes}
api:
  service: {type: NodePort, nodePort: 30855}
ingress: {enabled: false}

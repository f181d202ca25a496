apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: hullbox}
provisioner: efs.csi.aws.com
reclaimPolicy: Retain
# Otherwise a node goes on taking a file for missing after another node has made it.
mountOptions: [lookupcache=positive]
parameters:
  # The stack's output Filesystem.
  fileSystemId: fs-00000000
  provisioningMode: efs-ap
  directoryPerms: "770"
  uid: "10001"
  gid: "10001"

# For eksctl. docs/cluster.md gives the order of the steps.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: hullbox, region: us-east-2, version: "1.34"}
availabilityZones: [us-east-2a, us-east-2b, us-east-2c]
addons:
  - name: vpc-cni
    configurationValues: '{"enableNetworkPolicy": "true"}'
  - name: eks-pod-identity-agent
  - name: aws-efs-csi-driver
    useDefaultPodIdentityAssociations: true
managedNodeGroups:
  - name: services
    instanceType: m7i.large
    desiredCapacity: 2
    privateNetworking: true
    disablePodIMDS: true
  # Metal instances have KVM. Keep to one type, since saved memory runs on one kind of CPU.
  - name: workers
    instanceType: m7i.metal-24xl
    desiredCapacity: 2
    privateNetworking: true
    disablePodIMDS: true
    volumeType: gp3
    volumeSize: 1000
    volumeIOPS: 12000
    volumeThroughput: 750
    volumeEncrypted: true
    labels: {hullbox/worker: "true"}
    taints:
      - {key: hullbox/worker, value: "true", effect: NoSchedule}
    # A node that shuts down gives its worker the time to drain.
    overrideBootstrapCommand: |
      apiVersion: node.eks.aws/v1alpha1
      kind: NodeConfig
      spec:
        kubelet:
          config: {shutdownGracePeriod: 12m, shutdownGracePeriodCriticalPods: 11m30s}

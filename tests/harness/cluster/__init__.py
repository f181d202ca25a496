"""A cluster on one machine: the Helm chart in a real kube-apiserver, with these modules in the kubelet's place."""

"""Runs a whole cluster on one machine, from the real Helm chart, inside the network of `tests.harness.sealed`.

Helm installs the chart into a real kube-apiserver. There is no kubelet and no container runtime, so these modules run
the pods that the chart describes, with this machine's files in place of the image.

- `cluster` puts everything together. A test calls its `Cluster` as it would one server, and reaches the pods through
  `replicas` and `workers`. The fixtures are in tests/cluster/conftest.py.
- `services` runs Kubernetes' API server, and SeaweedFS as the bucket.
- `pod` runs one pod as its spec says, and `container` is the program that starts inside it.
- `network` gives each pod a namespace and an address, and has the load balancer that stands in for the Ingress.
"""

"""Runs the real image and the real chart on a real Kubernetes of one node, in the network of `tests.harness.sealed`.

- `cluster` puts everything together. A test calls its `KubernetesCluster` as it would one server. The fixtures are in
  tests/kubernetes/conftest.py.
- `image` builds deploy/Containerfile, and `software` installs the programs that the node runs.
- `node` configures and starts the node, and node.sh is the script that runs inside its namespaces.
- `cgroups` makes the cgroups that hold all of the node's own, and removes them.
- `pod_logs` keeps the logs of pods that have been deleted.

The API server, PostgreSQL and the bucket are those of `tests.harness.cluster`, and run beside the node.
"""

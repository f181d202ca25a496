apiVersion: v2
name: hullbox
description: A self-hosted server for E2B clients that runs sandboxes in Firecracker microVMs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

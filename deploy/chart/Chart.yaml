apiVersion: v2
name: gpupin
description: Make Kubernetes respect GPUs pinned by UUID, and GPUs that are busy outside its books.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

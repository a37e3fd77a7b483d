"""A real local control plane and Prometheus, with simulated GPUs and kubelets."""

"""The Kubernetes, Prometheus and Kueue wire formats, read into the model."""

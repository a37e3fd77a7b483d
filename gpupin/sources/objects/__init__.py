"""Kubernetes objects as the API sends them, and how each is read into the model."""

"""Talking to the Kubernetes API: credentials, calls, watches and Events."""

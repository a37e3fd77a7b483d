"""What the extender tells Prometheus."""

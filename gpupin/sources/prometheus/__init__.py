"""Queries to Prometheus, for dcgm-exporter's series and gpupin's own."""

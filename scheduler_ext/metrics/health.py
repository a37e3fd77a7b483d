"""The metric for GPUs that are not healthy."""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily

from gpupin.model.reports.findings import UnhealthyGpu

LABELS = ("uuid", "node", "model", "status", "reason", "action")


def health_metric(gpus: Iterable[UnhealthyGpu]) -> GaugeMetricFamily:
    """Healthy GPUs have no series, or a large cluster would have tens of thousands."""
    family = GaugeMetricFamily("gpupin_gpu_health", "GPUs that are degraded or sick", labels=LABELS)
    for node, uuid, model, health, _ in gpus:
        verdict = (health.status, health.reason or "", health.action or "")
        family.add_metric([uuid, node, model or "", *verdict], 1)
    return family

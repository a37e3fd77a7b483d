"""Which devices Prometheus can prove unused. Pods are evicted on this, so all doubt is use."""

import re
from collections.abc import Collection

from gpupin.errors import PrometheusError
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.readings import NOISE_MIB
from gpupin.settings import LedgerSettings
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.dcgm_queries import MAX_MEMORY_MIB, Metrics, Poll, promql_duration
from gpupin.sources.prometheus.series import DEVICE_LABELS

# The search for gaps takes a step every 15 s of the window, for five series of each device.
MAX_STEPS_AT_ONCE = 200_000
MAX_CARDS_AT_ONCE = 50
STEPS_UNTIL_STALE = 6


def find_unused(
    dcgm: Dcgm, settings: LedgerSettings, devices: Collection[Device], seconds: float
) -> set[str]:
    """The series of those that have been unused throughout the last `seconds`."""
    poll, unused = Poll(dcgm.prometheus), set[str]()
    cards = sorted({device.card for device in devices if re.fullmatch(r"[\w-]+", device.card)})
    steps = seconds * STEPS_UNTIL_STALE / settings.stale_seconds
    at_once = min(MAX_CARDS_AT_ONCE, max(1, int(MAX_STEPS_AT_ONCE / steps)))
    for start in range(0, len(cards), at_once):
        metrics = dcgm.metrics.where(f'UUID=~"{"|".join(cards[start : start + at_once])}"')
        unused.update(poll.per_device("max", _query(metrics, settings, seconds)))
    if poll.warnings:  # the part that is missing could be the one that shows use
        raise PrometheusError(next(iter(poll.warnings.values())))
    return unused & {device.series for device in devices}


def _query(metrics: Metrics, settings: LedgerSettings, seconds: float) -> str:
    step = min(settings.stale_seconds / STEPS_UNTIL_STALE, seconds)
    window, recent = promql_duration(seconds), promql_duration(settings.stale_seconds - step)
    steps = f"{window}:{promql_duration(step)}"

    def over(function: str, series: str, period: str = window, how: str = "max") -> str:
        """A device can have several series, since their labels change with its pod."""
        return f"{how} by ({DEVICE_LABELS}) ({function}_over_time({series}[{period}]))"

    def has_no_gap(series: str) -> str:
        """Any gap of over `stale_seconds` leaves one step without a recent sample."""
        covered = f"count_over_time(({over('count', series, recent)})[{steps}])"
        return f"({covered} >= scalar(count_over_time(vector(1)[{steps}])))"

    def shows_use(series: str, at_most: float) -> str:
        quiet = f"({over('max', series)} <= {at_most}) and {has_no_gap(series)}"
        return f"({over('count', series)} unless ({quiet}))"

    # Memory and compute must be known. Any other engine that has no series at all is idle.
    highest, lowest = over("max", metrics.used), over("min", metrics.used, how="min")
    steady = f"(({highest} < {MAX_MEMORY_MIB}) - {lowest} <= {NOISE_MIB})"
    compute = f"({over('count', metrics.percent)} or {over('count', metrics.engine)})"
    in_use = [shows_use(each, settings.busy_percent) for each in (metrics.percent, *metrics.video)]
    in_use.append(shows_use(metrics.engine, settings.busy_percent / 100))
    known = f"{steady} and {has_no_gap(metrics.used)} and {compute}"
    return f"({known}) unless ({' or '.join(in_use)})"

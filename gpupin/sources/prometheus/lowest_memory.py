"""The least memory that each MIG slice has lately shown in use, which is likely that when empty."""

import time
from collections.abc import Collection

from gpupin.errors import PrometheusError
from gpupin.model.cluster.readings import Reading
from gpupin.model.formats.period import HOUR, MINUTE
from gpupin.sources.prometheus.dcgm_queries import Metrics, Poll, promql_duration

LOOK_BACK_SECONDS = 6 * HOUR
REFRESH_SECONDS = 5 * MINUTE


class LowestMemory:
    def __init__(self) -> None:
        # By the selector of each part of the cluster: when it was read, and the MiB by series.
        self._parts: dict[str, tuple[float, dict[str, float]]] = {}

    def add_to(self, readings: Collection[Reading], poll: Poll, metrics: Metrics) -> None:
        """Prometheus is asked only where that could change a verdict."""
        if unclear := [reading for reading in readings if reading.may_be_empty]:
            lowest = self._read(poll, metrics.where('GPU_I_ID!=""').used)
            for reading in unclear:
                reading.lowest_mib = lowest.get(reading.series)

    def _read(self, poll: Poll, slices: str) -> dict[str, float]:
        read_at, lowest = self._parts.get(slices, (0, {}))
        if time.time() - read_at > REFRESH_SECONDS:
            # Only the present series, since another driver or profile has another figure.
            past = f"min_over_time({slices}[{promql_duration(LOOK_BACK_SECONDS)}]) and {slices}"
            try:
                lowest = poll.per_device("min", past)
            except PrometheusError as error:
                poll.warnings["lowest"] = f"a small job on a MIG slice may not be seen: {error}"
            self._parts[slices] = (time.time(), lowest)
        return lowest

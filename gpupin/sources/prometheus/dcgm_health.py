"""Health signals from dcgm-exporter. A poll costs one query, which healthy GPUs do not answer."""

import time

from gpupin.errors import PrometheusError
from gpupin.model.cluster.health import HARDWARE_XIDS
from gpupin.model.cluster.readings import Reading
from gpupin.model.cluster.xid_history import RECENT_SECONDS, last_onsets, xids_at
from gpupin.model.formats.signals import NO_SIGNALS, Signals
from gpupin.sources.prometheus.dcgm_queries import Metrics, Poll, age, promql_duration
from gpupin.sources.prometheus.series import ALL_LABELS, Samples, Series

XID = "DCGM_FI_DEV_XID_ERRORS"
REMAP_FAILED = "DCGM_FI_DEV_ROW_REMAP_FAILURE"
REMAPPED_ROWS = "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"
UNCORRECTABLE_ERRORS = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL"  # not among the default counters
BLANK = 0x7FFFFFF0  # DCGM's values for "unknown" start here

# The exporter collects every 30 s, so no code that it has shown is missed.
STEP_SECONDS = 15
# Further back than an XID counts, to tell an old one after a gap from a new one.
LOOK_BACK_SECONDS = 2 * RECENT_SECONDS
GPUS_PER_QUERY = 20  # some 10,000 samples in an answer
GPUS_PER_POLL = 500  # the others wait for the next, so that they do not hold up the readings


class ExportedHealth:
    """An XID's date is read from Prometheus, so every ledger has the same, whenever it started."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._onsets: dict[str, dict[int, int]] = {}  # by GPU, for those that show an XID
        self._dated: dict[str, int] = {}  # the code up to which a GPU's onsets are complete
        self._polled_at = 0.0

    def read(self, poll: Poll, stale_seconds: float) -> dict[str, Reading]:
        """For each GPU that shows any signals, a reading with those alone. By its UUID."""
        values: dict[str, dict[str, int]] = {}  # by GPU, and by metric
        labelled: dict[str, Series] = {}
        for series in poll.series(self._shown(stale_seconds)):
            shown, metric = values.setdefault(series.gpu_uuid, {}), series.labels.get("signal", "")
            shown[metric] = max(int(series.value), shown.get(metric, 0))
            labelled[series.gpu_uuid] = series
        now = time.time()
        self._date_xids(poll, {gpu: each[XID] for gpu, each in values.items() if XID in each}, now)

        readings = {}
        for gpu, series in labelled.items():
            if (signals := self._signals(gpu, values[gpu], now)) != NO_SIGNALS:
                readings[gpu] = Reading(gpu, series.gpu_instance, now, signals=signals)
                series.describe(readings[gpu])
        return readings

    def _shown(self, stale_seconds: float) -> str:
        def above_zero(name: str) -> str:
            series = self._metrics.selector(name)
            shown = f"0 < {series} < {BLANK} unless {age(series)} >= {stale_seconds}"
            return f'label_replace({shown}, "signal", "{name}", "", "")'

        names = (XID, REMAP_FAILED, REMAPPED_ROWS, UNCORRECTABLE_ERRORS)
        return f"max by (signal, {ALL_LABELS}) ({' or '.join(map(above_zero, names))})"

    def _signals(self, gpu: str, shown: dict[str, int], now: float) -> Signals:
        return Signals(
            xids=xids_at(now, self._onsets.get(gpu, {}), shown.get(XID, 0)),
            uncorrectable_errors=shown.get(UNCORRECTABLE_ERRORS, 0),
            remapped_rows=shown.get(REMAPPED_ROWS, 0),
            remap_failed=REMAP_FAILED in shown,
        )

    def _date_xids(self, poll: Poll, codes: dict[str, int], now: float) -> None:
        """Look back only for a GPU whose code has changed, or may have between two polls."""
        if now - self._polled_at > 2 * STEP_SECONDS:
            self._dated.clear()
        self._polled_at = now
        self._onsets = {gpu: onsets for gpu, onsets in self._onsets.items() if gpu in codes}
        self._dated = {gpu: code for gpu, code in self._dated.items() if codes.get(gpu) == code}
        due = sorted(codes.keys() - self._dated, key=lambda gpu: codes[gpu] not in HARDWARE_XIDS)
        if len(due) > GPUS_PER_POLL:
            poll.warnings["xid"] = f"only {GPUS_PER_POLL} GPUs' XIDs were read, the gravest first"
        try:
            for start in range(0, min(len(due), GPUS_PER_POLL), GPUS_PER_QUERY):
                gpus = due[start : start + GPUS_PER_QUERY]
                past = poll.past(self._past_codes(gpus))
                for gpu in gpus:
                    self._date(gpu, past.get(gpu, []), codes[gpu], now)
        except PrometheusError as error:  # the load on the GPUs is known all the same
            poll.warnings["xid"] = f"a GPU with a new XID may show as healthy: {error}"

    def _date(self, gpu: str, past: Samples, code: int, now: float) -> None:
        """Prometheus aligns the steps with its clock, so they are the same for all who ask."""
        steps = [(at, int(value)) for at, value in past]
        if steps and steps[-1][1] == code:
            self._dated[gpu] = code
        else:  # only the next step will show it
            steps.append((now - now % STEP_SECONDS + STEP_SECONDS, code))
        self._onsets[gpu] = last_onsets((at - STEP_SECONDS, code) for at, code in steps)

    def _past_codes(self, gpus: list[str]) -> str:
        """0 where a GPU has readings but no XID: newer exporters then leave the series out."""
        either = "|".join(gpus)
        sets = [self._metrics.where(f'{label}=~"{either}"') for label in ("UUID", "uuid")]
        codes = " or ".join(f"{each.selector(XID)} < {BLANK}" for each in sets)
        others = " or ".join(f"0 * {series}" for each in sets for series in each.signs_of_use)
        window = f"{promql_duration(LOOK_BACK_SECONDS)}:{promql_duration(STEP_SECONDS)}"
        return f"max by (UUID, uuid) ({codes} or {others})[{window}]"

"""Dates a GPU's XIDs from the past of dcgm-exporter's series, which holds only the last code.

That code stays set after a repair, and a harmless one often follows a fatal one within seconds.
"""

from collections.abc import Iterable

from gpupin.model.cluster.health import HARDWARE_XIDS
from gpupin.model.formats.signals import Xid

# How long an XID keeps its GPU out of use: time for an alert to be answered with a cordon.
RECENT_SECONDS = 3600


def last_onsets(codes: Iterable[tuple[float, int]]) -> dict[int, int]:
    """When each hardware XID last appeared, from (time, code) in order. A code of 0 is none.

    A gap in the series is no change, so an outage of Prometheus does not bring an XID back.
    """
    onsets: dict[int, int] = {}
    before = 0
    for at, code in codes:
        if code == 0:  # the exporter has started anew, as it does for a reset or a reboot
            onsets.clear()
        elif code != before and code in HARDWARE_XIDS:
            onsets[code] = int(at)
        before = code
    return onsets


def xids_at(now: float, onsets: dict[int, int], last_code: int) -> tuple[Xid, ...]:
    """The recent ones, and the one that is still shown, however old."""
    recent = {code: at for code, at in onsets.items() if now - at < RECENT_SECONDS}
    codes = dict.fromkeys([*recent, *(onsets.keys() & {last_code})])
    return tuple(Xid(code, recent.get(code)) for code in codes)

"""What the real Prometheus takes for unused."""

import time

import pytest

from gpupin.model.formats.period import HOUR, MINUTE
from gpupin.settings import LedgerSettings, PrometheusSettings
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.unused import find_unused
from sandbox.hardware import H100, Machine
from tests.builders import gpus, node_of
from tests.usage.history import History, prometheus_scraping

IDLE = {"DEV_FB_USED": 30_000, "DEV_GPU_UTIL": 0, "PROF_GR_ENGINE_ACTIVE": 0, "DEV_ENC_UTIL": 0}
GONE = dict.fromkeys(IDLE)
# Whether it is unused for two hours, and how its series differ from IDLE, from and until how many
# minutes ago. None is no sample.
CASES = {
    "holds memory": (True, {}, 0, 0),
    "was busy before": (True, {"DEV_GPU_UTIL": 90}, 180, 125),
    "wavers a little": (True, {"DEV_GPU_UTIL": 5, "DEV_FB_USED": 30_010}, 60, 50),
    "has no encoder and no profiling": (
        True,
        {"DEV_ENC_UTIL": None, "PROF_GR_ENGINE_ACTIVE": None},
        180,
        -10,
    ),
    "missed one scrape": (True, GONE, 60, 59.5),
    "had one busy sample": (False, {"DEV_GPU_UTIL": 6}, 110, 109.5),
    "had a busy engine": (False, {"PROF_GR_ENGINE_ACTIVE": 0.06}, 60, 59.5),
    "only encodes": (False, {"DEV_ENC_UTIL": 40}, 180, -10),
    "only decodes": (False, {"DEV_DEC_UTIL": 40}, 180, -10),
    "loads a model": (False, {"DEV_FB_USED": 29_000}, 180, 30),
    "has a gap": (False, GONE, 60, 58.5),
    "has a gap in one series": (False, {"DEV_ENC_UTIL": None}, 60, 55),
    "is new": (False, GONE, 180, 115),
    "is no longer read": (False, GONE, 3, -10),
    "shows no compute": (False, {"DEV_GPU_UTIL": None, "PROF_GR_ENGINE_ACTIVE": None}, 180, -10),
    "shows no memory": (False, {"DEV_FB_USED": None}, 180, -10),
    "shows blank memory": (False, {"DEV_FB_USED": 0x7FFFFFF0}, 180, -10),
    "shows NaN": (False, {"DEV_GPU_UTIL": "NaN"}, 180, -10),
}
MACHINE, MIG = gpus("n", len(CASES)), Machine("mig").add(H100, slices=["3g.40gb", "1g.10gb"])


@pytest.fixture
def dcgm(tmp_path):
    """The samples reach into the future, so that a slow start leaves no gap at the end."""
    history, now = History(), time.time() // 1
    first, last = now - 3 * HOUR, now + 8 * MINUTE
    for uuid, (_, changes, *minutes) in zip(MACHINE.uuids, CASES.values(), strict=True):
        since, until = (min(last, now - each * MINUTE) for each in minutes)
        spells = ((IDLE, first, since), (IDLE | changes, since, until), (IDLE, until, last))
        for number, (values, *times) in enumerate(spells):
            for name, value in values.items():
                if value is not None:  # a series' labels change with its pod
                    history.add(f"DCGM_FI_{name}", value, *times, UUID=uuid, pod=number)
    for instance, percent in ((1, 0), (2, 99)):
        history.add_load(MIG.gpus[0].uuid, percent, 50, first, last, GPU_I_ID=instance)
    page = history.page()
    with prometheus_scraping(lambda: page, tmp_path) as url:
        page = ""
        yield Dcgm(url, PrometheusSettings(prometheus_timeout_seconds=60))


def test_a_device_is_unused_only_where_the_readings_prove_it(dcgm):
    devices = {**node_of(MACHINE).devices, **node_of(MIG).devices}
    unused = find_unused(dcgm, LedgerSettings(), devices.values(), 2 * HOUR)
    found = {
        name: devices[u].series in unused for name, u in zip(CASES, MACHINE.uuids, strict=True)
    }
    assert found == {name: case[0] for name, case in CASES.items()}
    assert [devices[uuid].series in unused for uuid in MIG.uuids] == [True, False]

"""Since when devices are idle or in outside use, from the real Prometheus."""

import pytest

from gpupin.model.formats.period import MINUTE
from gpupin.settings import IdleSettings, LedgerSettings
from gpupin.sources.prometheus.look_back import LookBack
from tests.builders import node_of
from tests.usage.history import END, MIG, A, B, hour

DEVICES = {**node_of(A).devices, **node_of(B).devices, **node_of(MIG).devices}
SQUATTER, WANING, ROGUE, LEAKED = (DEVICES[uuid] for uuid in A.uuids)
IDLE_SLICE, UNKNOWN = DEVICES[MIG.uuids[0]], DEVICES[B.uuids[0]]
WINDOW = IdleSettings().idle_seconds


@pytest.fixture
def past(dcgm_of):
    return LookBack(dcgm_of("waste"), LedgerSettings(), IdleSettings())


def test_a_device_is_idle_since_its_work_ended_to_within_a_window(past):
    assert dict(
        past.idle_since(dict.fromkeys([SQUATTER, WANING, IDLE_SLICE, UNKNOWN], 0), END)
    ) == {
        SQUATTER.series: pytest.approx(hour(1), abs=WINDOW),  # through a blip, and a gap
        WANING.series: pytest.approx(hour(5), abs=WINDOW),
        IDLE_SLICE.series: pytest.approx(hour(3), abs=WINDOW),  # since its first reading
    }


def test_the_answer_is_the_same_whenever_it_is_asked(past):
    answers = [dict(past.idle_since({SQUATTER: 0}, now)) for now in (hour(5) + 13, END)]
    assert answers[0] == answers[1]


def test_it_looks_no_further_back_than_the_pod_is_old(past):
    (since,) = dict(past.idle_since({SQUATTER: hour(5)}, END)).values()
    assert hour(3) < since <= hour(5)


def test_outside_use_began_when_the_device_turned_busy_or_its_last_pod_ended(past):
    assert dict(past.outside_since(dict.fromkeys([ROGUE, LEAKED, UNKNOWN], 0), END)) == {
        ROGUE.series: pytest.approx(hour(5) + 17 * MINUTE, abs=MINUTE),
        LEAKED.series: pytest.approx(hour(2), abs=WINDOW),
    }

"""Only the leading extender decides on holds, and every other ledger copies them."""

from datetime import UTC, datetime

import msgspec
import pytest

from gpupin.errors import ApiError
from gpupin.model.state.holds import Hold
from gpupin.sources.objects.config_maps import ConfigMap
from gpupin.sources.objects.holds import PublishedHolds
from scheduler_ext.leadership import Leadership
from tests.builders import World, gpus
from tests.extender.fake_api import LOST, FakeClock

NODE = gpus("n")


class Lease:
    def __init__(self):
        self.namespace, self.clock, self.found = "gpupin", FakeClock(), None

    def renew(self, holder):
        now = datetime.fromtimestamp(self.clock.now, UTC).isoformat()
        spec = {"holderIdentity": holder, "renewTime": now, "leaseDurationSeconds": 15}
        self.found = {"spec": spec}

    def find(self, path, timeout):
        if isinstance(self.found, Exception):
            raise self.found
        return self.found

    def is_led_by(self, hostname):
        leadership = Leadership(self, "gpupin-scheduler", hostname, self.clock)
        leadership.refresh()
        return leadership.is_leader()


def test_the_extender_beside_the_scheduler_that_has_the_lease_leads():
    lease = Lease()
    assert not lease.is_led_by("pod-1")
    lease.renew("pod-12_0b5c")
    assert (lease.is_led_by("pod-12"), lease.is_led_by("pod-1")) == (True, False)


def test_it_leads_no_longer_than_the_lease_lasts_even_if_that_cannot_be_read():
    lease = Lease()
    leadership = Leadership(lease, "gpupin-scheduler", "pod", lease.clock)
    lease.renew("pod_0b5c")
    leadership.refresh()
    lease.found = LOST
    with pytest.raises(ApiError):
        leadership.refresh()
    assert leadership.is_leader()
    lease.clock.sleep(15)
    assert not leadership.is_leader()


def test_an_extender_that_is_given_no_lease_is_the_only_one():
    assert Leadership(None, None, "pod", FakeClock()).is_leader()


class Stored:
    """It tells every reader of each write at once."""

    def __init__(self):
        self.readers, self.writes = [], 0

    def reader(self):
        world = World(NODE)
        world.pend("pin", pin=NODE.uuids[0])
        world.holds = PublishedHolds(self, world.ledger, "gpupin")
        self.readers.append(world.holds.table())
        return world

    def patch(self, path, body):
        self.writes += 1
        for table in self.readers:
            table.put(msgspec.convert(body, ConfigMap))


def test_a_hold_that_the_leader_releases_ends_in_every_ledger():
    stored, hold = Stored(), Hold("pin", "n", until=2000)
    leader, standby = stored.reader(), stored.reader()
    leader.ledger.hold(hold)
    leader.holds.publish()
    assert (standby.ledger.holds(), standby.free("n")) == ([hold], 0)
    leader.ledger.release(hold)
    for _ in range(2):
        leader.holds.publish()
        standby.holds.follow()
    assert (leader.ledger.holds(), standby.free("n"), stored.writes) == ([], 4, 2)


def test_a_deposed_leader_gives_up_its_own_holds_for_its_successors():
    stored = Stored()
    old, new = stored.reader(), stored.reader()
    old.holds.publish()
    new.ledger.hold(Hold("pin", "n", until=2000))
    new.holds.publish()
    assert old.ledger.holds() == []
    old.holds.follow()
    assert old.ledger.holds() == new.ledger.holds()

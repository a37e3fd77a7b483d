"""The node that these tests share, and what several of them do with it."""

from gpupin.model.formats import keys
from sandbox.hardware import A100, Machine
from sandbox.pods import pod
from sandbox.processes import wait_for

MACHINE = Machine("gpu-1").add(A100, 8)
GPUS = MACHINE.uuids
# By default `allocatable` lags by up to 10 s. One burst keeps that; the other tests save the time.
PROMPT = {"nodeStatusUpdateFrequency": "500ms"}


def ordinary(count, prefix="job", resource=keys.GPU_RESOURCE):
    return [pod(f"{prefix}-{number}", gpus=1, resource=resource) for number in range(count)]


def wait_until_started(team, count):
    """The devices in use, once that many pods have started or one has failed."""
    wait_for(f"{count} pods to start", lambda: len(team.devices()) >= count or team.failures())
    assert team.failures() == {}
    return team.devices_in_use()


def the_one_left(team):
    (name,) = {found["metadata"]["name"] for found in team.pods()} - team.devices().keys()
    return name

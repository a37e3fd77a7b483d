"""A sick GPU and a lost one, from NVML through the agent and the relay to a real kubelet."""

from msgspec.structs import replace

from gpupin.model.formats.signals import Signals
from sandbox.hardware import Machine
from sandbox.pods import pod
from tests.kubelet.node import GPUS, MACHINE, PROMPT


def test_a_sick_gpu_is_hidden_and_the_pin_of_a_lost_one_outlives_the_kubelet(
    cluster, team, request
):
    sick, *others, lost = GPUS
    team.create(pod("pin", pin=lost))
    team.wait_for_devices("pin")

    first = replace(MACHINE.gpus[0], health=Signals(uncorrectable_errors=1))
    cluster.node.set_hardware(Machine(MACHINE.name, [first, *MACHINE.gpus[1:-1]]))
    request.addfinalizer(lambda: cluster.change_hardware(MACHINE))
    cluster.wait_until_offered(others)
    assert cluster.relay_status()[sick].reason == "sick"

    cluster.node.start_kubelet(PROMPT)
    cluster.wait_until_offered(others)
    team.create(pod("rest", gpus=len(others)))
    assert team.wait_for_devices("rest") == set(others)
    assert [run.running for run in team.runs() if run.pod == "pin"] == [True]

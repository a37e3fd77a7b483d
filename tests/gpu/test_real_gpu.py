"""The agent on a real GPU, with no cluster: `make test-gpu`. `nvidia-smi` is the oracle.

The load goes to the first device that nothing uses. Each test prints what it saw.
"""

import contextlib
import csv
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from gpupin.model.cluster import health
from gpupin.model.cluster.readings import NOISE_MIB
from gpupin.settings import LedgerSettings
from node_agent import nvml
from node_agent.memory import sees_all_processes
from node_agent.processes import read_processes
from sandbox.processes import wait_for

pytestmark = pytest.mark.gpu

SETTINGS = LedgerSettings()
MIB = 256
LOAD = f"""
import sys, time
from node_agent.cuda import GpuMemory
memory = GpuMemory({MIB})
print("allocated", flush=True)
while sys.argv[1] == "work":
    memory.fill()
time.sleep(600)
"""


def smi(*arguments):
    command = ["nvidia-smi", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def query(*fields):
    """By UUID. What a card does not have is None."""
    text = smi(f"--query-gpu=uuid,{','.join(fields)}", "--format=csv,noheader,nounits")
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return {uuid: [None if "[" in each else each for each in rest] for uuid, *rest in rows}


@pytest.fixture(scope="module", autouse=True)
def scan():
    try:
        found = nvml.scan()
    except nvml.NotStartedError as error:
        pytest.skip(f"this machine has no GPU to test: {error}")
    if not (found.gpus or found.errors):
        pytest.skip("NVML shows no GPU on this machine")
    if not shutil.which("nvidia-smi"):
        pytest.skip("nvidia-smi, which the agent is compared with, is not on PATH")
    return found


@pytest.fixture(scope="module")
def uuid():
    in_use = read_processes()
    return next((each for each in nvml.readings() if each not in in_use), None) or pytest.skip(
        "every GPU has a process on it"
    )


@contextlib.contextmanager
def load(uuid, kind):
    env = os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    command = [sys.executable, "-c", LOAD, kind]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for("the allocation", lambda: process.poll() is not None or is_busy(uuid))
            assert process.stdout.readline() == "allocated\n"
            yield process
        finally:
            process.kill()
    wait_for("the GPU to be idle again", lambda: not is_busy(uuid))


def is_busy(uuid):
    return nvml.readings()[uuid].is_busy(SETTINGS)


def test_the_inventory_has_each_gpu_as_nvidia_smi_shows_it(scan):
    expected = query("index", "name", "pci.bus_id", "memory.total", "mig.mode.current")
    print(*scan.gpus, query("driver_version"), sep="\n")
    assert scan.faults == []
    assert {gpu.uuid for gpu in scan.gpus} == expected.keys()
    for gpu in scan.gpus:
        index, name, address, mib, mig = expected[gpu.uuid]
        assert (gpu.index, gpu.model, gpu.pci_address) == (int(index), name, address)
        assert gpu.memory_mib == (mib and pytest.approx(int(mib), abs=1))
        assert gpu.mig_mode == (mig or "unsupported").lower()
    listed = re.findall(r"MIG (\S+) .*\(UUID: (MIG-\S+)\)", smi("-L"))
    assert {(p.profile, p.uuid) for gpu in scan.gpus for p in gpu.slices} == set(listed)


def test_the_links_are_those_of_nvidia_smi_topo(scan):
    if len(scan.gpus) < 2:
        pytest.skip("links take two GPUs")
    lines = (line.split() for line in smi("topo", "-m").splitlines() if line.startswith("GPU"))
    matrix = {int(name.removeprefix("GPU")): cells for name, *cells in lines}
    for gpu in scan.gpus:
        for peer in (each for each in scan.gpus if each is not gpu):
            links = gpu.nvlinks.get(peer.uuid)
            path = gpu.pcie_paths.get(peer.uuid, "SYS").replace("BOARD", "PIX")
            assert matrix[gpu.index][peer.index] == (f"NV{links}" if links else path)


def test_health_is_what_nvidia_smi_shows(scan):
    for uuid, (errors,) in query("ecc.errors.uncorrected.volatile.total").items():
        signals = scan.signals[uuid]
        print(signals, health.worst(health.faults([signals])))
        assert signals.uncorrectable_errors == int(errors or 0)


def test_an_empty_gpu_is_not_busy(uuid):
    reading = nvml.readings()[uuid]
    print(reading)
    assert not reading.is_busy(SETTINGS)


def test_a_process_that_only_holds_memory_is_busy_and_unused(uuid):
    """Reclaim takes a GPU for unused while its memory is steady and its use is low."""
    empty = nvml.readings()[uuid].memory_mib or 0
    with load(uuid, "hold"):
        wait_for("its use to end", lambda: not nvml.readings()[uuid].percent)
        samples = [time.sleep(0.5) or nvml.readings()[uuid] for _ in range(20)]
    used = [each.memory_mib for each in samples]
    print(f"empty: {empty:.0f} MiB; with {MIB} MiB allocated: {min(used):.0f} to {max(used):.0f}")
    assert min(used) >= empty + MIB
    assert max(used) - min(used) <= NOISE_MIB
    assert max(each.percent or 0 for each in samples) <= SETTINGS.busy_percent


def test_a_process_that_works_is_not_unused_and_harms_no_health(uuid, scan):
    if nvml.readings()[uuid].percent is None:
        pytest.skip("NVML shows no use for this device, as for every MIG slice")
    with load(uuid, "work"):
        wait_for("use to show", lambda: nvml.readings()[uuid].percent > SETTINGS.busy_percent)
        reading = nvml.readings()[uuid]
    print(reading)
    assert reading.signals == scan.signals[reading.gpu_uuid]


def test_the_process_on_a_gpu_is_named(uuid):
    if not sees_all_processes():
        pytest.skip("in a container NVML gives other PIDs; the agent has the host's")
    with load(uuid, "hold") as process:
        (found,) = read_processes()[uuid]
    print(found)
    assert (found.pid, "python" in found.name) == (process.pid, True)
    assert uuid not in read_processes()

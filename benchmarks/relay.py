"""The relay on a real kubelet: its cost, and the pods that fail, in and outside its promise."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from statistics import median

from benchmarks.figures import spread
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from sandbox.hardware import A100, Machine
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from sandbox.real_node.cluster import VALUES, Cluster
from sandbox.real_node.remote import real_cluster
from sandbox.real_node.team import Team, collisions
from sandbox.real_node.workload import mixed_pods

MACHINE = Machine("gpu-1").add(A100, 32)
CORDONED, BUSY, *USABLE = MACHINE.uuids
# Enough unfinished pods that some always wait for a device.
BACKLOG = 40


def run(runs: int, tiny: bool) -> None:
    with real_cluster(MACHINE) as cluster:
        cluster.node.boot({"nodeStatusUpdateFrequency": "500ms"} if tiny else {})
        cluster.node.helm_install(VALUES)
        samples = 2 if tiny else 10
        cluster.wait_until_offered(MACHINE.uuids, by_relay=False)
        direct = [_admission_ms(cluster, samples) for _ in range(runs)]
        direct_gaps = [_hand_over_seconds(cluster, samples) for _ in range(runs)]
        cluster.enable_relay()
        relayed_gaps = [_hand_over_seconds(cluster, samples) for _ in range(runs)]
        relayed = [_admission_ms(cluster, samples) for _ in range(runs)]
        added = [each - median(direct) for each in relayed]

        cluster.gpupin("cordon", CORDONED)
        hiding = _seconds_to_hide(cluster)
        cluster.wait_until_offered(USABLE)
        print("\n| Case | Pods | Failed | Collisions | Given a hidden GPU |\n|---|---|---|---|---|")
        _through_the_extender(cluster, 10 if tiny else 500)
        memory = cluster.node.peak_memory_mb("relay")
        _beside_another_scheduler(cluster, 4 if tiny else 60)
        _with_the_relay_killed(cluster, 4 if tiny else 60)
        _across_a_reboot(cluster, 2 if tiny else 10)

    print("\n| Measure | With the relay | Without |\n|---|---|---|")
    print(f"| Median admission of a pod | {spread(relayed, ' ms')} | {spread(direct, ' ms')} |")
    print(f"| Added by the relay | {spread(added, ' ms')} | |")
    gaps = (spread(each, " s") for each in (relayed_gaps, direct_gaps))
    print(f"| Median from one pod's end to the next one's start | {' | '.join(gaps)} |")
    print(f"| Peak memory of the relay | {memory:.1f} MB | |")
    print(f"| From outside use to a hidden GPU | {hiding:.1f} s | |")


def _admission_ms(cluster: Cluster, count: int) -> float:
    """From sending a pod that names its node, until the kubelet asks the runtime for a sandbox."""
    team, sent = cluster.new_team(through_gpupin=False), {}
    for name in (f"job-{number}" for number in range(count)):
        sent[name] = time.time()
        team.create(pod(name, gpus=1, nodeName=MACHINE.name))
        team.wait_for_devices(name)
    delays = [run.admitted - sent[run.pod] for run in team.runs()]
    team.clear()
    return median(delays) * 1000


def _hand_over_seconds(cluster: Cluster, count: int) -> float:
    """Each pod needs every GPU, and all wait from the start."""
    team, everything = cluster.new_team(), len(MACHINE.uuids)
    main = container(gpus=everything, command=["sleep", "1"])
    team.create_at_once(
        pod(f"job-{n}", gpus=everything, restartPolicy="Never", containers=[main])
        for n in range(count)
    )
    team.wait_until_ended()
    runs = sorted(team.runs(), key=lambda run: run.started)
    team.clear()
    return median(later.started - earlier.ended for earlier, later in pairwise(runs))


def _seconds_to_hide(cluster: Cluster) -> float:
    start = time.monotonic()
    cluster.node.set_outside_use([BUSY])
    wait_for("a hidden GPU", lambda: BUSY not in cluster.node.healthy_devices()[keys.GPU_RESOURCE])
    return time.monotonic() - start


def _through_the_extender(cluster: Cluster, count: int) -> None:
    team = cluster.new_team()
    with _counted("All through the extender", team):
        _feed([(team, each) for each in mixed_pods(count, USABLE, seed=1)])


def _beside_another_scheduler(cluster: Cluster, count: int) -> None:
    ours, theirs = cluster.new_team(), cluster.new_team(through_gpupin=False)
    pairs = zip(mixed_pods(count // 2, USABLE, 2), mixed_pods(count // 2, (), 3), strict=True)
    with _counted("Half of the pods from another scheduler", ours, theirs):
        _feed([each for a, b in pairs for each in ((ours, a), (theirs, b))])


def _with_the_relay_killed(cluster: Cluster, count: int) -> None:
    team = cluster.new_team()
    with _counted("The relay is killed in a burst", team):
        pods = [(team, each) for each in mixed_pods(count, USABLE, seed=4)]
        _feed(pods, halfway=lambda: cluster.node.kill("relay"))


def _across_a_reboot(cluster: Cluster, count: int) -> None:
    """As many pins as ordinary pods run when the power goes."""
    team = cluster.new_team()
    with _counted("The node reboots under running pods", team):
        team.create_at_once(pod(f"pin-{n}", pin=USABLE[n]) for n in range(count))
        wait_for("the pins", lambda: len(team.devices()) == count)
        team.create_at_once(pod(f"job-{n}", gpus=1) for n in range(count))
        wait_for("the ordinary pods", lambda: len(team.running()) == 2 * count)
        cluster.node.power_off()
        cluster.node.start_kubelet({})
        wait_for("each pod's fate", lambda: len(team.devices() | team.failures()) == 2 * count)


def _feed(pods: Sequence[tuple[Team, Json]], halfway: Callable[[], object] = lambda: None) -> None:
    """Create the pods as fast as the backlog allows, and wait for all to end."""
    teams, room = {team for team, _ in pods}, 0

    def unfinished() -> int:
        return sum(len(team.unfinished()) for team in teams)

    for number, (team, manifest) in enumerate(pods):
        while room <= 0:
            time.sleep(0.5)
            room = wait_for("room in the backlog", lambda: BACKLOG - unfinished())
        if number == len(pods) // 2:
            halfway()
        team.create(manifest)
        room -= 1
    for team in teams:
        team.wait_until_ended()


@contextmanager
def _counted(case: str, *teams: Team) -> Iterator[None]:
    yield
    runs = [run for team in teams for run in team.runs()]
    pods = sum(len(team.pods()) for team in teams)
    failed = sum(len(team.failures()) for team in teams)
    hidden = sum(not {CORDONED, BUSY}.isdisjoint(run.devices) for run in runs)
    pairs = collisions(runs)
    print(f"| {case} | {pods} | {failed} | {len(pairs)} | {hidden} |", flush=True)
    for one, other in pairs:
        print(f"collision: {one}\n      and: {other}", file=sys.stderr)

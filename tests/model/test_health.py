"""The rule for health, and what a sick GPU does to its node."""

import json

import pytest
from msgspec.structs import replace

from gpupin.model.allocate.availability import why_not_pinnable
from gpupin.model.cluster import health
from gpupin.model.cluster.reasons import Reason
from gpupin.model.cluster.xid_history import RECENT_SECONDS, last_onsets, xids_at
from gpupin.model.formats import keys
from gpupin.model.formats.signals import Signals, Xid
from gpupin.model.reports.findings import findings_of_sick, unhealthy_gpus
from gpupin.model.reports.side_effects import side_effects
from gpupin.settings import Mixing
from sandbox.hardware import H100, Machine
from tests.builders import GPU, SHARED, World, gpus, node_of, with_relay

N = gpus("n")
FIRST = N.uuids[0]
MIG = Machine("n").add(H100, slices=["3g.40gb", "1g.10gb"]).add(H100)
DOUBLE_BIT = Signals(uncorrectable_errors=2, since=900)
XID_48 = Signals(xids=(Xid(48, 900),))


def verdict(*sources, dismissed=()):
    return health.worst(health.faults(sources, dismissed))


def first_gpu(machine, **changes):
    changed = [replace(machine.gpus[0], **changes), *machine.gpus[1:]]
    return Machine(machine.name, changed, replicas=machine.replicas)


def export(world, signals, **reading):
    """One poll, in which dcgm-exporter shows these signals for the first GPU."""
    world.read("n", **reading)
    readings = world.ledger.readings("n")
    first = world.machines["n"].gpus[0].uuid
    shown = {key: replace(r, signals=signals) for key, r in readings.items() if r.gpu_uuid == first}
    world.ledger.observe("n", shown, world.now)


@pytest.fixture(params=["nvml", "dcgm-exporter"])
def sicken(request):
    """Makes a world in which the machine's first GPU is sick, by either source alone."""

    def world_with(machine=N, reading=None, options=None, before=lambda world: None):
        by_nvml = request.param == "nvml"
        world = World()
        world.add(first_gpu(machine, health=DOUBLE_BIT) if by_nvml else machine, **options or {})
        world.read("n")
        before(world)
        export(world, None if by_nvml else XID_48, **reading or {})
        return world

    return world_with


@pytest.mark.parametrize(
    ("signals", "summary"),
    [
        (Signals(), "healthy"),
        (XID_48, "sick (XID 48, uncorrectable memory error; reset the GPU)"),
        (Signals(xids=(Xid(79, 1),)), "sick (XID 79, fell off the bus; reboot the node)"),
        (Signals(xids=(Xid(74, 1),)), "degraded (XID 74, NVLink error; reset the GPU)"),
        (
            Signals(xids=(Xid(109, 1),)),
            "degraded (XID 109, context switch timed out; reset the GPU)",
        ),
        (Signals(xids=(Xid(155, 1),)), "sick (XID 155, hardware error; reset the GPU)"),
        (Signals(xids=(Xid(156, 1),)), "sick (XID 156, hardware error; reset the GPU)"),
        (Signals(xids=(Xid(158, 1),)), "sick (XID 158, stopped responding; reset the GPU)"),
        (Signals(xids=(Xid(79),)), "degraded (an old XID 79, fell off the bus; reboot the node)"),
        (DOUBLE_BIT, "sick (2 uncorrectable memory errors; reset the GPU)"),
        (Signals(remap_failed=True), "sick (bad memory could not be remapped; replace the GPU)"),
        (Signals(needs_reset=True), "sick (the driver asks for a reset; reset the GPU)"),
        (Signals(needs_reboot=True), "sick (the driver asks for a reboot; reboot the node)"),
        (Signals(remap_pending=True), "degraded (bad memory waits to be remapped; reset the GPU)"),
        (Signals(remapped_rows=1), "degraded (1 memory row remapped after uncorrectable errors)"),
    ],
)
def test_each_signal_has_a_status_a_cause_and_an_action(signals, summary):
    assert verdict(signals).summary == summary


@pytest.mark.parametrize("code", [13, 31, 43, 45, 68, 94, 63, 92, 9999])
def test_an_applications_own_xid_or_a_harmless_one_changes_nothing(code):
    assert verdict(Signals(xids=(Xid(code, 900),))) == health.HEALTHY


def test_the_fault_that_takes_the_most_to_mend_is_the_verdict():
    sources = [XID_48, Signals(remap_failed=True), Signals(xids=(Xid(79),))]
    assert verdict(*sources).action == verdict(*reversed(sources)).action == "replace"


@pytest.mark.parametrize(
    ("later", "status"),
    [
        (XID_48, "healthy"),
        (DOUBLE_BIT, "healthy"),
        (Signals(xids=(Xid(48),)), "healthy"),
        (Signals(xids=(Xid(48, 960),)), "sick"),
        (Signals(xids=(Xid(48, 900), Xid(79, 900))), "sick"),
        (replace(DOUBLE_BIT, uncorrectable_errors=3), "sick"),
        (replace(DOUBLE_BIT, since=960), "sick"),
    ],
)
def test_a_recovery_dismisses_just_the_faults_of_its_time(later, status):
    assert verdict(later, dismissed=health.to_dismiss([XID_48, DOUBLE_BIT])).status == status


@pytest.mark.parametrize(
    ("codes", "seconds_later", "xids"),
    [
        ([0, 48, 48], 60, [Xid(48, 1)]),
        ([0, 48, 63, 45], 60, [Xid(48, 1)]),
        ([48, 45, 48, 48], 60, [Xid(48, 2)]),
        ([48, 0, 13], 60, []),
        ([48, 0, 48], 60, [Xid(48, 2)]),
        ([0, 48, 48], RECENT_SECONDS + 1, [Xid(48)]),
        ([0, 48, 45], RECENT_SECONDS + 1, []),
        ([0, 13, 31], 60, []),
    ],
    ids=["new", "masked", "again", "cleared", "after a reset", "old", "old and masked", "harmless"],
)
def test_an_xid_dates_from_when_it_last_appeared(codes, seconds_later, xids):
    assert list(xids_at(seconds_later, last_onsets(enumerate(codes)), codes[-1])) == xids


def test_a_sick_gpu_takes_no_pin_and_costs_its_node_no_other(sicken):
    world = sicken()
    for annotations in (None, SHARED):
        refusal = world.allocate("n", pin=FIRST, annotations=annotations)
        assert (refusal.code, refusal.temporary) == (Reason.SICK, False)  # so it gets no hold
    assert world.free("n") == 3
    assert world.refusal("n", pin=N.uuids[1]) is None


def test_a_sick_gpu_that_the_plugin_has_taken_off_too_counts_once(sicken):
    assert sicken(options={"offers": {GPU: (4, 3)}}).free("n") == 3


@pytest.mark.parametrize("named", [{0: "job"}, None], ids=["named by its series", "inferred"])
def test_a_pod_that_runs_on_the_sick_gpu_costs_no_second_one(sicken, named):
    reading = {"busy": [0], "named": named, "after": 60}
    world = sicken(reading=reading, before=lambda world: world.run("job", "n", gpus=1))
    assert world.free("n") == 3


def test_a_sick_gpu_takes_its_slices_and_replicas_with_it(sicken):
    free = sicken(MIG).free_by_resource("n")
    assert free == {GPU: 1, keys.MIG_RESOURCE + "3g.40gb": 0, keys.MIG_RESOURCE + "1g.10gb": 0}
    assert sicken(gpus("n", replicas=2)).free("n") == 6


def test_a_node_whose_kubelet_could_pick_a_sick_gpu_ranks_lower(sicken):
    world = sicken()
    world.add(gpus("well", 4))
    world.read("well")
    ranks = world.placement.results.of(world.pod(gpus=1), ["well", "n"], world.now)
    assert ranks[0] < ranks[1]


def test_in_mode_exact_no_pod_is_assigned_the_sick_gpu(sicken):
    world = sicken(options=with_relay(N, keys.EXACT_MODE))
    assert set(world.allocate("n", gpus=3).containers[0].uuids) == set(N.uuids[1:])


def test_the_holders_of_a_sick_gpu_are_told_and_nobody_else(sicken):
    world = sicken(MIG)
    for name, uuid in zip(("large", "small", "other"), MIG.uuids, strict=True):
        world.run(name, "n", pin=uuid)
    (finding,) = findings_of_sick(unhealthy_gpus(world.ledger.state("n")))
    assert (finding.uuid, [pod.name for pod in finding.pods]) == (FIRST, ["large", "small"])
    assert "uncorrectable memory error" in finding.summary


def test_a_degraded_gpu_stays_in_use():
    world = World(first_gpu(N, health=Signals(remapped_rows=2)))
    assert (world.free("n"), world.refusal("n", pin=FIRST)) == (4, None)
    assert not list(findings_of_sick(unhealthy_gpus(world.ledger.state("n"))))


def test_a_gpu_comes_back_when_its_signal_clears():
    world = World(N)
    export(world, XID_48)
    assert world.free("n") == 3
    export(world, None)
    assert world.free("n") == 4


def test_the_webhook_knows_what_nvml_shows_and_what_was_dismissed():
    def refusal(recovered):
        node = node_of(first_gpu(N, health=DOUBLE_BIT), annotations={keys.RECOVERED: recovered})
        return why_not_pinnable(node, node.devices[FIRST], "team"), node.problems

    recovery = {"at": "2026-01-01T00:00:00Z", "dismissed": health.to_dismiss([DOUBLE_BIT])}
    assert refusal(json.dumps({FIRST: recovery})) == (None, ())
    found, (problem,) = refusal("{")
    assert (found.cause, keys.RECOVERED in problem) == (
        "sick (2 uncorrectable memory errors)",
        True,
    )


def test_a_card_that_was_moved_is_pinned_on_its_new_node():
    world = World(first_gpu(N, lost=True), Machine("new", N.gpus[:1]))
    directory = world.ledger.directory
    assert (directory.nodes_with(FIRST), directory.duplicates()) == (("new",), {})
    world.add(Machine("third", N.gpus[:1]))
    directory.drop_node("new")
    directory.drop_node("third")
    assert directory.nodes_with(FIRST) == ("n",)


@pytest.mark.parametrize(
    ("machine", "has_relay", "mixing", "words"),
    [
        (N, False, Mixing.FORBID, ["n now takes no nvidia.com/gpu requests", "leaves 3 more"]),
        (N, False, Mixing.ALLOW, ["may still hand the device"]),
        (N, True, Mixing.FORBID, []),
        (gpus("n", 1), False, Mixing.FORBID, []),
        (MIG, False, Mixing.FORBID, [f"slices of {FIRST}: {', '.join(MIG.uuids[:2])}"]),
        (gpus("n", uses_dra=True), False, Mixing.FORBID, ["ResourceClaims"]),
    ],
)
def test_a_cordon_says_what_else_it_closes(machine, has_relay, mixing, words):
    world, cordon = World(mixing=mixing), {keys.CORDONED: FIRST}
    relay = with_relay(machine, keys.FENCE_MODE, annotations=cordon)
    world.add(machine, **(relay if has_relay else {"annotations": cordon}))
    sentences = list(side_effects(world.ledger.state("n"), [FIRST]))
    assert len(sentences) == bool(words)
    assert all(each in sentences[0] for each in words)

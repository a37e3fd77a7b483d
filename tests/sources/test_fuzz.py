"""Our own parsers on mangled input, in a short seeded run: each answers, or says why not."""

import contextlib
import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupin.model.allocate.free_count import free_count
from gpupin.model.cluster.readings import Reading
from gpupin.model.cluster.selector_annotations import (
    HAMI_NOUSE_TYPE,
    HAMI_NUMA_BIND,
    HAMI_USE_UUID,
    OWN,
    read_selector,
)
from gpupin.model.formats import device_list, keys, stored_assignment, uuids
from gpupin.model.formats.plans import Plans
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.model.state.ledger import Ledger
from gpupin.settings import LedgerSettings
from gpupin.sources import tables
from gpupin.sources.kube import nesting
from gpupin.sources.kube.meta import Metadata
from gpupin.sources.objects.config_maps import ConfigMap
from gpupin.sources.objects.environment import EnvVar, ListReader
from gpupin.sources.objects.holds import StoredHolds
from gpupin.sources.prometheus.series import parse_series
from sandbox.hardware import H100
from sandbox.pods import container, pod
from scheduler_ext.evict.plans import review_plans
from tests.admission.admit import A, B, verdict
from tests.builders import GPU, World, gpus, node_manifest

MACHINE = gpus("n", 2).add(H100, slices=["3g.40gb", "1g.10gb"])
DEEP = "[" * 3000 + "]" * 3000
PIECES = [A, B.upper(), A[4:], A[:9], "MIG-", "all", "void", "0", ",", " ", "=", "nvidia.com/gpu="]
PIECES += ["$", "$(", ")", "$(X)", "9" * 4301, "²", "٣", "\0", "\n", '"', "\\", "{", "NaN", DEEP]

texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=5).map("".join)
odd_values = st.sampled_from([None, True, -1, 0, 3, 2**31, 2**70, 0.5, [], {}, *MACHINE.uuids])
values = odd_values | texts


@st.composite
def mangled(draw, valid):
    """A valid JSON value, with a part of it replaced, removed or doubled."""
    if not valid or not isinstance(valid, dict | list) or draw(st.integers(0, 9)) == 9:
        return draw(values)
    key = draw(st.sampled_from(list(valid) if isinstance(valid, dict) else range(len(valid))))
    changed, how = valid.copy(), draw(st.integers(0, 9))
    if how == 9:
        del changed[key]
    elif how == 8 and isinstance(valid, list):
        changed.append(valid[key])
    else:
        changed[key] = draw(mangled(valid[key]))
    return changed


def stored(valid):
    too_deep = json.dumps(valid)[:-1] + f', "later": {DEEP}}}'
    once = mangled(valid)
    return st.one_of((once | once.flatmap(mangled)).map(json.dumps), texts, st.just(too_deep))


@given(texts)
def test_a_device_list_is_understood_or_has_a_cause(text):
    found = device_list.parse(text)
    if found.kind is device_list.Kind.PINS:
        assert set(found.uuids) == set(uuids.find_all(text))
        assert device_list.parse(found.text) == found
    assert found.cause.isprintable()
    assert bool(found.cause) == (found.kind.name in ("INVALID", "UNCHECKED"))


NAMES = ["X", "Y", keys.VISIBLE_DEVICES]
parts = st.lists(st.sampled_from([A, B, ",", *(f"$({name})" for name in NAMES)]), max_size=3)


@given(st.lists(st.tuples(st.sampled_from(NAMES), parts), max_size=6))
def test_skipping_unrelated_variables_changes_no_value(entries):
    expanded = {}
    for name, pieces in entries:
        expanded[name] = "".join(expanded.get(piece[2:-1], piece) for piece in pieces)
    text = expanded.get(keys.VISIBLE_DEVICES)
    env = [EnvVar(name, "".join(pieces)) for name, pieces in entries]
    found = ListReader(Metadata()).visible_devices(env, ())
    assert found == (device_list.UNSET if text is None else device_list.parse(text))


POD_ANNOTATIONS = dict.fromkeys((keys.SHARE, keys.STRATEGY, keys.NRI_ANNOTATION), texts)
POD_ANNOTATIONS[keys.CLAIMED_PINS] = stored({"main": A})
POD_ANNOTATIONS[keys.ADDED_LIMITS] = stored({"main": GPU})
ASSIGNED = {"name": "main", "resource": GPU, "devices": [A], "binding": True}
POD_ANNOTATIONS[stored_assignment.ANNOTATION] = stored({"version": 1, "containers": [ASSIGNED]})
SELECTOR_KEYS = (*OWN, HAMI_USE_UUID, HAMI_NOUSE_TYPE, HAMI_NUMA_BIND)
selector_texts = texts | st.text("0123456789.eEGiBk ", max_size=30) | st.just("required")


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(SELECTOR_KEYS), selector_texts, max_size=2))
def test_any_selector_is_read_or_refused_with_a_remedy(annotations):
    found = verdict(pod(gpus=2, annotations=annotations))
    assert bool(found.refusals) == bool(read_selector(annotations).problems)
    for objection in found.objections:
        assert objection.cause.isprintable()
        assert len(objection.message) < 500


@given(texts, texts, st.fixed_dictionaries({}, optional=POD_ANNOTATIONS))
def test_any_pod_is_read_and_judged(variable, other, annotations):
    env = [{"name": "X", "value": other}, {"name": keys.VISIBLE_DEVICES, "value": variable}]
    manifest = pod(containers=[container("main", env=env)], annotations=annotations)
    table = tables.pods(Ledger(LedgerSettings()))
    table.update(msgspec.Raw(msgspec.json.encode(manifest)))
    assert not table.unreadable
    assert all(len(message) < 2000 for message in verdict(manifest).refusals)


VALID_NODE = node_manifest(MACHINE)
RELAYED = {"uuid": MACHINE.uuids[0], "resource": GPU, "replicas": 1, "holders": ["x"], "reason": ""}
NODE_ANNOTATIONS = {
    keys.INVENTORY: stored(json.loads(VALID_NODE["metadata"]["annotations"][keys.INVENTORY])),
    keys.RELAY_STATUS: stored({"version": 1, "mode": "fence", "devices": [RELAYED]}),
    keys.RESERVED: stored({MACHINE.uuids[0]: ["team"]}),
    keys.CORDONED: texts,
}


@settings(max_examples=300)
@given(
    st.fixed_dictionaries({}, optional=NODE_ANNOTATIONS),
    st.sampled_from(["1", "0", "-1", "1e30", "x"]),
)
def test_any_node_is_read_counted_and_shown(annotations, replicas):
    manifest = node_manifest(MACHINE, labels={f"{GPU}.replicas": replicas})
    manifest["metadata"]["annotations"] |= annotations
    manifest["status"]["allocatable"] = manifest["status"]["capacity"] | {keys.RELAY_RESOURCE: "1"}
    ledger = Ledger(LedgerSettings())
    table = tables.nodes(ledger.directory)
    table.update(msgspec.Raw(msgspec.json.encode(manifest)))
    assert not table.unreadable
    assert 0 <= free_count(ledger.state("n"), GPU) <= 2
    view = View(ledger, 0)
    assert msgspec.json.encode([*node_rows(view), *gpu_rows(view)])


PLAN = {"node": "n", "victims": ["v"], "reason": "priority", "madeAt": 1.0, "waitUntil": 2.0}
PAUSE = {"failures": 1, "since": 1.0, "until": 2.0}


@given(stored({"version": 1, "holds": [{"pod": "p", "node": "n", "until": 1.0}]}))
def test_any_list_of_holds_is_read(text):
    holds = ConfigMap(data={"holds": text}).decoded("holds", StoredHolds).holds
    assert all(hold.age(0) is not None for hold in holds)


@given(stored({"plans": {"p": PLAN}, "pauses": {"p": PAUSE}, "evictedAt": [1.0]}))
def test_any_plans_are_read(text):
    world = World(gpus("n"))
    world.pend("p", gpus=1)
    world.ledger.replace_plans(ConfigMap(data={"plans": text}).decoded("plans", Plans))
    reviewed, _ = review_plans(world.ledger, world.now)
    assert msgspec.json.encode(reviewed)


LABELS = {"UUID": A, "GPU_I_ID": "7", "GPU_I_PROFILE": "3g.40gb", "namespace": "a", "pod": "b"}


@settings(max_examples=300)
@given(mangled({"metric": LABELS, "value": [0, "100"]}))
def test_a_series_is_read_or_refused_with_a_value_error(found):
    with contextlib.suppress(ValueError):
        series = parse_series(msgspec.Raw(json.dumps(found).encode()))
        reading = Reading(series.gpu_uuid, series.gpu_instance, memory_mib=series.value)
        series.describe(reading)
        assert reading.idle_memory_mib(LedgerSettings()) >= 64
        assert len(msgspec.json.encode(reading)) < 5000


@given(texts, texts)
def test_cutting_deep_nesting_keeps_all_around_it(before, after):
    data = f'{{"a": {json.dumps(before)}, "deep": {{"b": {DEEP}}}, "z": {json.dumps(after)}}}'
    found = nesting.decode(data.encode(), dict)
    assert (found["a"], found["z"]) == (before, after)

"""Work and memory stay in proportion to the pod, and a pod past a limit is refused at once."""

import tracemalloc

import msgspec
import pytest

from gpupin.model.formats import keys
from gpupin.settings import Injection
from gpupin.sources import tables
from gpupin.sources.objects.pods import WirePod
from sandbox.pods import container, pod
from tests.admission.admit import INDEX, A, admitted, env, expression, required, verdict
from tests.builders import World, gpus
from webhook.admission import Mode

UNKNOWN = gpus("nowhere", 200).uuids
FROM_ANNOTATION = {"fieldRef": {"fieldPath": "metadata.annotations['gpus']"}}
FAN_OUT = env(A="x" * 8000, **{f"B{n}": "$(A)x" for n in range(20_000)})


def sharing_one_list(number, uuids):
    containers = [container(f"c{n}", env=env(V=FROM_ANNOTATION)) for n in range(number)]
    return pod(containers=containers, annotations={"gpus": ",".join(uuids)})


@pytest.fixture
def guesses(monkeypatch):
    asked, nearest = [], INDEX.nearest
    monkeypatch.setattr(INDEX, "nearest", lambda text: asked.append(text) or nearest(text))
    return asked


@pytest.mark.parametrize(
    "variables",
    [
        FAN_OUT + env(V="void"),
        FAN_OUT + env(V="".join(f"$(B{n})" for n in range(20_000))),
        env(A="x" * 8000) + env(A="$(A)x") * 20_000 + env(V="$(A)"),
    ],
    ids=["unrelated", "all referred to", "a chain"],
)
def test_references_take_memory_in_proportion_to_the_pod(variables):
    wire = msgspec.convert(pod(containers=[container(env=variables)]), WirePod)
    tracemalloc.start()
    try:
        assert not wire.demand()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * 2**20, "expanding them all would take 160 MiB"


def test_variables_that_the_pin_does_not_refer_to_count_against_no_limit():
    admitted(pod(containers=[container(env=FAN_OUT[:100] + env(GPU=A, V="$(GPU)"))]))


@pytest.mark.parametrize("mode", [Mode.ENFORCE, Mode.WARN])
@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (sharing_one_list(200, UNKNOWN[:128]), "add up to over 131,072 characters"),
        (sharing_one_list(1, UNKNOWN[:129]), "pins over 128 devices"),
        (sharing_one_list(65, [A]), "over 64 pins and GPU requests"),
        (pod(labels={f"{keys.LOCK_LABEL}{n}": "" for n in range(300)}), "locks for over 128"),
        (pod(pin=A, affinity=required(*[{"matchFields": []}] * 1001)), "over 1,000 entries"),
        (
            pod(containers=[container(pin=A, args=[f"$({keys.VISIBLE_DEVICES})" * 1001])]),
            "over 1,000 times",
        ),
    ],
)
def test_past_a_limit_nothing_else_is_done(manifest, words, mode, guesses):
    found = verdict(manifest, mode=mode, injection=Injection.CDI)
    assert words in (found.refusals + found.waived)[0]
    assert (found.patch, guesses) == ([], [])


def test_a_running_pod_past_the_limit_may_hold_any_device_of_its_node():
    world, manifest = World(gpus("n")), sharing_one_list(200, UNKNOWN[:128])
    manifest["spec"]["nodeName"] = "n"
    tables.pods(world.ledger).update(msgspec.Raw(msgspec.json.encode(manifest)))
    assert "cannot read" in world.refusal("n", gpus=1)


def test_a_pod_at_the_limits_is_admitted_twice():
    terms = [{"matchExpressions": [expression("zone", "In", "a")]} for _ in range(500)]
    manifest = sharing_one_list(64, [A])
    manifest["spec"]["affinity"] = required(*terms)
    admitted(manifest)


@pytest.mark.parametrize("prefix", ["GPU-", ""], ids=["unknown", "malformed"])
def test_guesses_at_what_was_meant_are_limited_for_the_whole_pod(prefix, guesses):
    uuids = [prefix + uuid.removeprefix("GPU-") for uuid in UNKNOWN]
    lists = (",".join(uuids[n : n + 4]) for n in range(0, 128, 4))
    containers = [container(f"c{n}", pin=text) for n, text in enumerate(lists)]
    assert verdict(pod(containers=containers)).refusals
    assert len(guesses) == 32

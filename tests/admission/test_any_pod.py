"""For generated pods: the patch applies, is idempotent, keeps all else, and never widens."""

import copy

import jsonpatch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupin.model.cluster.selector_annotations import MODEL
from gpupin.model.formats import keys
from gpupin.settings import Injection, Mixing, Routing
from sandbox.pods import container
from tests.admission.admit import (
    DRA,
    ELSEWHERE,
    INDEX,
    A,
    B,
    expression,
    on_device,
    required,
    verdict,
)
from tests.simulation import seeds
from webhook.admission import Mode
from webhook.edits.manifest import POD_ANTI_TERMS, node_terms, read

NODES = INDEX.directory.nodes


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def few(*choices):
    return st.lists(st.sampled_from(choices), max_size=2).map(copy.deepcopy)


pins = st.sampled_from([A, A, f" {B.lower()},{A},", f"nvidia.com/gpu={B}", DRA.uuids[0], ELSEWHERE])
values = st.one_of(pins, pins, st.sampled_from(["void", "", "all", "0", "$(OTHER)", "nonsense"]))
entries = st.one_of(
    values.map(lambda value: {"name": keys.VISIBLE_DEVICES, "value": value}),
    st.just({"name": "OTHER", "value": A}),
)
container_fields = some(
    env=st.lists(entries, max_size=3),
    resources=st.sampled_from([{}, {"limits": {"cpu": "1"}}, {"limits": {"nvidia.com/gpu": "1"}}]),
)
terms = some(
    matchExpressions=few(
        expression("zone", "In", "a"), expression("zone", "NotIn", "b"), on_device(B)
    ),
    matchFields=few(
        expression("metadata.name", "In", "one"), expression("metadata.name", "NotIn", "two")
    ),
)
AVOID = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "zone"}


@st.composite
def pods(draw):
    spec = draw(
        some(
            affinity=st.sampled_from([{}, None, {"podAntiAffinity": {POD_ANTI_TERMS[-1]: [AVOID]}}])
            | st.lists(terms, min_size=1, max_size=3).map(lambda found: required(*found)),
            nodeSelector=st.just({"zone": "a"}),
            nodeName=st.just("one"),
            tolerations=few({"operator": "Exists"}, {"key": "spot", "operator": "Exists"}),
            schedulerName=st.sampled_from(["default-scheduler", "volcano"]),
            fieldOfTheFuture=st.just({"a/b~c": [1, None]}),
        )
    )
    for kind, least in (("containers", 1), ("initContainers", 0)):
        found = draw(st.lists(container_fields, min_size=least, max_size=least + 1))
        spec[kind] = [container(f"{kind[0]}{at}", **fields) for at, fields in enumerate(found)]
    models = st.sampled_from(["A100", "L4"])
    annotations = some(**{keys.SHARE: st.just("true"), MODEL: models, "note": st.just("x")})
    metadata = draw(some(labels=st.just({"app": "x"}), annotations=annotations))
    return {"metadata": {"name": "p", **metadata}, "spec": spec}


options = st.fixed_dictionaries(
    {
        "mode": st.sampled_from([Mode.ENFORCE, Mode.WARN]),
        "isolated": st.booleans(),
        "routing": st.sampled_from(Routing),
        "injection": st.sampled_from(Injection),
        "mixing": st.sampled_from(Mixing),
    }
)


def allowed_nodes(spec):
    """Written apart from the webhook's own evaluation, for the operators generated above."""

    def matches(term, node):
        facts = {**node.labels, "metadata.name": node.name}
        tests = term.get("matchExpressions", []) + term.get("matchFields", [])
        return tests and all(
            test["key"] in facts
            if test["operator"] == "Exists"
            else (facts.get(test["key"]) in test["values"]) == (test["operator"] == "In")
            for test in tests
        )

    return {
        name
        for name, node in NODES.items()
        if spec.get("nodeName", name) == name
        and spec.get("nodeSelector", {}).items() <= node.labels.items()
        and (node_terms(spec) is None or any(matches(term, node) for term in node_terms(spec)))
    }


def what_is_not_ours(manifest):
    metadata, spec = manifest["metadata"], copy.deepcopy(manifest["spec"])
    for each in spec["containers"] + spec["initContainers"]:
        each["env"] = [entry for entry in each.get("env", []) if entry["name"] == "OTHER"]
        each["resources"] = read(each, ("resources", "limits", "cpu"))
    ours = (
        "affinity",
        "tolerations",
        "nodeName",
        "schedulerName",
        "runtimeClassName",
        "resourceClaims",
    )
    return (
        {key: value for key, value in spec.items() if key not in ours},
        [
            toleration
            for toleration in spec.get("tolerations", [])
            if toleration.get("key") != keys.GPU_TAINT
        ],
        AVOID in (read(spec, POD_ANTI_TERMS) or []),
        spec.get("schedulerName") == "volcano",
        [
            read(metadata, path)
            for path in (["labels", "app"], ["annotations", "note"], ["annotations", keys.SHARE])
        ],
    )


@settings(max_examples=len(seeds(600)))
@given(pods(), options)
def test_admission_of_any_pod(manifest, chosen):
    untouched = copy.deepcopy(manifest)
    first = verdict(manifest, **chosen)
    assert manifest == untouched
    if first.refusals:
        return
    result = jsonpatch.apply_patch(manifest, first.patch)
    second = verdict(result, **chosen)
    assert (second.refusals, second.patch) == ([], [])
    assert what_is_not_ours(result) == what_is_not_ours(manifest)
    assert allowed_nodes(result["spec"]) <= allowed_nodes(manifest["spec"])
    for label in result["metadata"].get("labels", {}):
        if label.startswith(keys.LOCK_LABEL):
            uuid = label.removeprefix(keys.LOCK_LABEL)
            assert allowed_nodes(result["spec"]) == set(INDEX.directory.nodes_with(uuid))

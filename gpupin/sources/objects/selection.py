"""Kubernetes' own rules for label selectors, node affinity and tolerations, on manifests."""

import operator
from collections.abc import Iterable, Mapping

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.taints import Taint
from gpupin.sources.kube.client import Json
from gpupin.text import printable

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
UNSCHEDULABLE = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """An empty label selector selects everything, and a missing one nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(_matches(each, labels) for each in selector.get("matchExpressions") or ())
    )


def ruled_out_by(spec: Json, node: Node) -> str | None:
    """The part of a pod's spec that keeps it off the node, which must have its labels."""
    if (spec.get("nodeName") or node.name) != node.name:
        return f"nodeName {printable(spec['nodeName'])}"
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            return printable(f"nodeSelector {key}={value}")
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED)
    return None if selects_node(required, node) else "required node affinity"


def selects_node(node_selector: Json | None, node: Node) -> bool:
    terms = (node_selector or {}).get("nodeSelectorTerms")
    return terms is None or any(_term_matches(term, node) for term in terms)


def is_tolerated(taint: Taint, tolerations: Iterable[Json]) -> bool:
    return taint.is_soft or any(_tolerates(toleration, taint) for toleration in tolerations)


def _tolerates(toleration: Json, taint: Taint) -> bool:
    if (toleration.get("effect") or taint.effect) != taint.effect:
        return False
    if toleration.get("operator") == "Exists":
        return (toleration.get("key") or taint.key) == taint.key
    return (toleration.get("key"), toleration.get("value") or "") == (taint.key, taint.value)


def _term_matches(term: Json, node: Node) -> bool:
    fields = {"metadata.name": node.name}
    results = [_matches(each, node.labels) for each in term.get("matchExpressions") or ()]
    results += [_matches(each, fields) for each in term.get("matchFields") or ()]
    return bool(results) and all(results)


def _matches(requirement: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement.get("key", "")), requirement.get("values") or []
    match requirement.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as name:
            compare = operator.gt if name == "Gt" else operator.lt
            try:
                return bool(compare(int(value or ""), int(values[0])))
            except (ValueError, IndexError):
                return False
    return False

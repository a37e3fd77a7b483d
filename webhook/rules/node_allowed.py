"""The pod's own constraints must allow the node that has its devices."""

import operator
from collections.abc import Iterator, Mapping

from gpupin.model.nodes import Node
from gpupin.model.text import printable
from gpupin.sources.kube import Json
from webhook.admission import Admission, Objection, refuse
from webhook.edits.manifest import node_terms


def node_allowed(admission: Admission) -> Iterator[Objection]:
    if admission.node and (constraint := ruled_out_by(admission.spec, admission.node)):
        yield refuse(
            f"the pod pins {admission.pins[0]}, which is on {admission.node.name}, "
            f"but its {constraint} rules that node out",
            "Remove that constraint: the pin finds the node by itself.",
        )


def ruled_out_by(spec: Json, node: Node) -> str | None:
    if (spec.get("nodeName") or node.name) != node.name:
        return f"nodeName {printable(spec['nodeName'])}"
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            return printable(f"nodeSelector {key}={value}")
    terms = node_terms(spec)
    if terms is not None and not any(_term_matches(term, node) for term in terms):
        return "required node affinity"
    return None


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

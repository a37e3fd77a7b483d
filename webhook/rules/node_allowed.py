"""The pod's own constraints must allow the node that has its devices."""

import operator
from collections.abc import Iterator, Mapping

from gpupin.model.nodes import Node
from gpupin.model.text import printable
from gpupin.sources.kube import Json
from webhook.case import Case, Objection, refuse
from webhook.edits.manifest import node_terms


def node_allowed(case: Case) -> Iterator[Objection]:
    if case.node and (constraint := ruled_out_by(case.spec, case.node)):
        yield refuse(
            f"the pod pins {case.pins[0]}, which is on {case.node.name}, but its {constraint} "
            f"rules that node out.\nRemove that constraint: the pin finds the node by itself."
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
    results = [_holds(each, node.labels) for each in term.get("matchExpressions") or ()]
    results += [_holds(each, fields) for each in term.get("matchFields") or ()]
    return bool(results) and all(results)


def _holds(requirement: Json, labels: Mapping[str, str]) -> bool:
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

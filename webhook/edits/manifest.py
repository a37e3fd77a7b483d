"""Small tools for changing a pod's JSON, in which any part may be missing or null."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gpupin.sources.kube.client import Json
from gpupin.sources.objects.selection import REQUIRED

NODE_TERMS = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
POD_ANTI_TERMS = ("affinity", "podAntiAffinity", REQUIRED)


def read(root: Json, path: Sequence[str]) -> Any:
    found: Any = root
    for key in path:
        found = (found or {}).get(key)
    return found


def write(root: Json, path: Sequence[str], value: object) -> None:
    for key in path[:-1]:
        root[key] = root.get(key) or {}
        root = root[key]
    root[path[-1]] = value


def erase(root: Json, path: Sequence[str]) -> None:
    """Remove a key, and the objects that this leaves empty."""
    parent = read(root, path[:-1])
    if parent and path[-1] in parent:
        del parent[path[-1]]
        if not parent and len(path) > 1:
            erase(root, path[:-1])


def reconcile(
    root: Json, path: Sequence[str], wanted: Iterable[Json], is_ours: Callable[[Json], object]
) -> None:
    """Make our entries in a list the wanted ones. Nothing that stays is moved."""
    wanted = list(wanted)
    before = read(root, path) or []
    after = [entry for entry in before if entry in wanted or not is_ours(entry)]
    after += [entry for entry in wanted if entry not in after]
    if after and after != before:
        write(root, path, after)
    elif before and not after:
        erase(root, path)


def extend(root: Json, path: Sequence[str], wanted: Iterable[Json]) -> None:
    reconcile(root, path, wanted, is_ours=lambda entry: False)


def node_terms(spec: Json) -> list[Json] | None:
    terms: list[Json] | None = read(spec, NODE_TERMS)
    return terms


def require_of_node(spec: Json, kind: str, requirements: list[Json]) -> None:
    """Terms are ORed, so each needs the requirement. An empty one matches nothing, and stays so."""
    terms = node_terms(spec)
    if terms is None:
        write(spec, NODE_TERMS, [{kind: requirements}])
    for term in terms or ():
        if any(term.values()):
            extend(term, [kind], requirements)

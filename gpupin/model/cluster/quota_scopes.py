"""Which pods a ResourceQuota with `scopes` or a `scopeSelector` covers, as Kubernetes has it."""

from msgspec import Struct

PRIORITY_CLASS = "PriorityClass"


class PodTraits(Struct, frozen=True, gc=False):
    """All that a scope can ask of a pod."""

    priority_class: str = ""
    has_deadline: bool = False  # it sets activeDeadlineSeconds
    is_best_effort: bool = False  # it neither requests nor limits CPU or memory
    has_cross_namespace_affinity: bool = False


class ScopeTerm(Struct, frozen=True, rename="camel", gc=False):
    """An entry of `scopeSelector.matchExpressions`. One of `scopes` is such a term with Exists."""

    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] | None = None

    def matches(self, pod: PodTraits) -> bool:
        if self.scope_name == PRIORITY_CLASS:
            is_listed = bool(pod.priority_class) and pod.priority_class in (self.values or ())
            return {
                "Exists": bool(pod.priority_class),
                "DoesNotExist": not pod.priority_class,
                "In": is_listed,
                "NotIn": not is_listed,
            }.get(self.operator, False)
        return {
            "Terminating": pod.has_deadline,
            "NotTerminating": not pod.has_deadline,
            "BestEffort": pod.is_best_effort,
            "NotBestEffort": not pod.is_best_effort,
            "CrossNamespacePodAffinity": pod.has_cross_namespace_affinity,
        }.get(self.scope_name, False)  # any other scope is not about pods


Scope = tuple[ScopeTerm, ...]  # empty for a quota that covers all pods


def covers(scope: Scope, pod: PodTraits) -> bool:
    return all(term.matches(pod) for term in scope)

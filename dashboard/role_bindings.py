"""In which namespaces a user or group has any RoleBinding. That is a hint, and no permission."""

from collections import defaultdict
from collections.abc import Iterable

from gpupin.sources.kube.meta import NamespacedObject, Wire
from gpupin.sources.kube.watch import Table

ROLE_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/rolebindings"


class _Subject(Wire):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class _RoleBinding(NamespacedObject):
    subjects: list[_Subject] | None = None

    def names(self) -> list[str]:
        """As a TokenReview gives them."""
        return [
            f"system:serviceaccount:{each.namespace or self.metadata.namespace}:{each.name}"
            if each.kind == "ServiceAccount"
            else each.name
            for each in self.subjects or ()
        ]


class RoleBindings:
    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}  # by the binding's UID
        self._bound: dict[str, dict[str, str]] = defaultdict(dict)  # namespaces, by name and UID

    def table(self) -> Table[_RoleBinding]:
        return Table(ROLE_BINDINGS, _RoleBinding, self._put, self._drop, self._names.keys)

    def namespaces_of(self, user: str, groups: Iterable[str]) -> list[str]:
        """Those of the smallest groups first: a group that is bound everywhere says little."""
        bound = sorted((self._bound.get(name, {}) for name in (user, *groups)), key=len)
        return [namespace for each in bound for namespace in each.values()]

    def _put(self, binding: _RoleBinding) -> None:
        self._drop(binding.key)
        self._names[binding.key] = list(set(binding.names()))
        for name in self._names[binding.key]:
            self._bound[name][binding.key] = binding.metadata.namespace

    def _drop(self, uid: str) -> None:
        for name in self._names.pop(uid, ()):
            del self._bound[name][uid]
            if not self._bound[name]:
                del self._bound[name]

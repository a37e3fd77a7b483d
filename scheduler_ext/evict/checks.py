"""What the ledger does not know, asked of the API server: the scheduler's own filters, pods without
GPUs, and what protects a pod. One object serves one attempt for one pod, and asks nothing twice."""

import logging
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from urllib.parse import quote

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.pods import Pod, Size, total_size
from gpupin.model.formats import keys
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim
from gpupin.model.waiting.victims import Budget, Victims
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects import scheduler_filters as filters
from gpupin.sources.objects.budgets import disruption_budgets
from gpupin.sources.objects.evictions import path_of
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.pods import PODS, UNFINISHED, WirePod, size_of
from gpupin.sources.tables import to_model
from scheduler_ext.evict.evictions import REFUSED_BY_A_BUDGET, TIMEOUT_SECONDS, evict

log = logging.getLogger(__name__)


class Checks:
    def __init__(
        self, kube: Kube, ledger: Ledger, pod: Pod, exempt_namespaces: Collection[str]
    ) -> None:
        self._kube, self._ledger, self._pod, self._exempt = kube, ledger, pod, exempt_namespaces
        self._find = cache(lambda path: kube.find(path, TIMEOUT_SECONDS))
        self._manifests_on = cache(self._list_pods)
        self._budgets_in = cache(self._list_budgets)
        self._refuses_eviction = cache(self._try_eviction)

    def pods_on(self, node: str) -> dict[str, Pod]:
        """All of the node's pods, also those without GPUs, by UID."""
        manifests = self._manifests_on(node).items()
        return {uid: to_model(msgspec.convert(m, WirePod), self._ledger) for uid, m in manifests}

    def cannot_check(self) -> str | None:
        """The part of the pod's spec, if any, that only the scheduler can judge."""
        return filters.cannot_check(self._manifest, self._volumes)

    def misses_new_allocatable(self) -> bool:
        """Whether the scheduler ignores a rise in a node's `allocatable` for this pod. It does if
        the node would still lack one of the pod's limits, even one that it is told to ignore."""
        return msgspec.convert(self._manifest, WirePod).has_limit(keys.MANAGED_RESOURCE)

    def why_barred(self, node: str) -> str | None:
        """Completes "the node ...". It costs one small call, so ask this first."""
        model = msgspec.convert(self._node(node), WireNode).to_model(with_labels=True)
        return filters.why_barred(self._manifest["spec"], model)

    def obstacle(self, node: str, gone: Collection[str], arriving: Sequence[Pod]) -> str | None:
        """What would stop the pod there, once those pods have gone and these have come."""
        staying = [found for uid, found in self._manifests_on(node).items() if uid not in gone]
        staying += filter(None, (self._find(path_of(each)) for each in arriving))
        is_gpu = self._ledger.directory.is_gpu_resource
        manifest, volumes = self._manifest, self._volumes
        return filters.why_filtered_out(manifest, self._node(node), staying, volumes, is_gpu)

    def room_for_gpu_pods(self, node: str, gone: Collection[str]) -> Size:
        """The CPU and memory that the ledger's pods share, once those pods have gone."""
        staying = (pod for uid, pod in self.pods_on(node).items() if uid not in gone)
        taken = total_size(pod.size for pod in staying if pod.is_leaving or not pod.demand)
        has = size_of(filters.amounts_of(self._node(node)["status"]["allocatable"]))
        return Size(has.millicores - taken.millicores, has.bytes - taken.bytes)

    def may_clash_unchecked(self, node: str, uid: str) -> bool:
        other = self._manifests_on(node).get(uid)  # it may have just ended
        return other is not None and filters.may_clash_unchecked(self._manifest, other)

    def budgets(self, node: str, victims: Victims) -> Iterator[Budget]:
        """All that protects any of these pods."""
        manifests = self._manifests_on(node)
        for victim in victims:
            if victim.uid not in manifests:
                raise GpupinError(f"pod {victim.ref} has just ended")
            if cause := self._never_a_victim(victim, manifests[victim.uid]):
                yield Budget(frozenset([victim.uid]), 0, cause, binds_scheduler=True)
            # With preemption off, the extender may neither evict nor list budgets.
            elif self._ledger.settings.preemption:
                yield from self._budgets_in(victim.namespace, node)
                if status := self._refuses_eviction(victim):
                    cause = "a PodDisruptionBudget or an admission rule"
                    by_budget = status in REFUSED_BY_A_BUDGET
                    yield Budget(frozenset([victim.uid]), 0, cause, is_disruption_budget=by_budget)

    def _never_a_victim(self, victim: Pod, manifest: Json) -> str | None:
        if victim.namespace in self._exempt:
            return "their namespace, which is exempt from gpupin"
        if msgspec.convert(manifest, WirePod).is_device_plugin:
            return "being the device plugin"
        if filters.is_drawn_to(self._manifest, manifest):
            return "this pod's own required affinity to them"
        if victim.owner:
            namespace = self._find(f"/api/v1/namespaces/{victim.namespace}") or {"metadata": {}}
            # Their replacements would not come through gpupin, and so would take the GPUs back.
            if (namespace["metadata"].get("labels") or {}).get(keys.MODE) == keys.MODE_OFF:
                return "having a controller in a namespace where gpupin is off"
        return None

    def _try_eviction(self, victim: Victim) -> int | None:
        """The status with which a dry run is refused, if it is."""
        try:
            evict(self._kube, victim, None, dry_run=True)
        except ApiError as error:
            if error.status in (0, 404, 409):  # no answer, or the pod has just gone
                raise
            if error.status != 429:
                log.warning("cannot evict %s: %s", victim.ref, error)
            return error.status
        return None

    def _list_budgets(self, namespace: str, node: str) -> list[Budget]:
        others = (plan for uid, plan in self._ledger.plans().plans.items() if uid != self._pod.uid)
        about_to_go = {uid for plan in others for uid in plan.victims}
        return disruption_budgets(self._kube, namespace, self._manifests_on(node), about_to_go)

    def _list_pods(self, node: str) -> dict[str, Json]:
        found = self._kube.items(PODS, {"fieldSelector": f"{UNFINISHED},spec.nodeName={node}"})
        return {each["metadata"]["uid"]: each for each in found}

    def _node(self, name: str) -> Json:
        return self._existing(f"{NODES}/{name}")

    @cached_property
    def _manifest(self) -> Json:
        return self._existing(path_of(self._pod))

    @cached_property
    def _volumes(self) -> list[Json | None]:
        return self._read_volumes()

    def _read_volumes(self) -> list[Json | None]:
        """The PersistentVolume of each of the pod's claims, or None if that is unbound."""
        claims = f"/api/v1/namespaces/{self._pod.namespace}/persistentvolumeclaims"
        volumes: list[Json | None] = []
        for name in filters.volume_claims(self._manifest):
            claim = self._find(f"{claims}/{quote(name, safe='')}")
            is_bound = claim is not None and claim["status"].get("phase") == "Bound"
            volume = quote(claim["spec"]["volumeName"], safe="") if claim and is_bound else None
            volumes.append(self._find(f"/api/v1/persistentvolumes/{volume}") if volume else None)
        return volumes

    def _existing(self, path: str) -> Json:
        if (found := self._find(path)) is None:
            raise GpupinError(f"{path} has been deleted")
        return found

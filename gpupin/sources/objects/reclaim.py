"""The namespaces' limits for reclaim."""

from urllib.parse import quote

import msgspec

from gpupin.model.formats import keys
from gpupin.model.formats.reclaim import EVICT, Limits, limits_of
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.meta import Object
from gpupin.sources.objects.reservations import NAMESPACES


def limits_by_namespace(kube: Kube, *, evicting_only: bool = False) -> dict[str, Limits]:
    query = {"labelSelector": f"{keys.RECLAIM}={EVICT}"} if evicting_only else None
    found = (msgspec.convert(each, Object) for each in kube.items(NAMESPACES, query))
    return {each.metadata.name: limits_of(each.labels) for each in found}


def limits_in(kube: Kube, namespace: str) -> Limits:
    found = kube.find(f"{NAMESPACES}/{quote(namespace, safe='')}")
    return limits_of(msgspec.convert(found, Object).labels) if found else Limits()

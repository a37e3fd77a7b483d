"""Objects named as kubectl takes them: `train`, `pod/train`, `deploy/web`."""

import re
from urllib.parse import quote

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.ledger import Ledger
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.workloads import KINDS, Kind
from gpupin.text import quoted

POD = Kind("Pod", "/api/v1", "po")


def fetch(kube: Kube, namespace: str, target: str) -> Json:
    spelled, slash, name = target.rpartition("/")
    kind = _kind(spelled) if slash else POD
    path = f"{kind.api}/namespaces/{quote(namespace, safe='')}/{kind.plural}/{quote(name, safe='')}"
    try:
        if name.strip("."):  # or the path would name the collection
            return kube.get(path)
    except ApiError as error:
        if error.status not in (400, 404):
            raise
    raise GpupinError(
        f"there is no {kind.name.lower()} {quoted(name)} in namespace {namespace}. "
        "Name another with -n, or give a file with -f."
    )


def pods_of(ledger: Ledger, kind: str, namespace: str, name: str) -> list[Pod]:
    """The GPU pods that a workload has now."""
    # A CronJob names each Job after itself and the minute for which it was scheduled.
    owner = rf"Job/{re.escape(name)}-\d+" if kind == "CronJob" else re.escape(f"{kind}/{name}")
    pods = (pod for pod in ledger.pods() if pod.namespace == namespace)
    return [pod for pod in pods if re.fullmatch(owner, pod.owner or "")]


def _kind(spelled: str) -> Kind:
    word = spelled.lower().partition(".")[0]  # as in deployment.apps
    for kind in (POD, *KINDS):
        if word in (kind.name.lower(), kind.plural, kind.short_name):
            return kind
    known = ", ".join(kind.name.lower() for kind in (POD, *KINDS))
    raise GpupinError(
        f"{quoted(spelled)} is not one of: {known}. For another kind, name one of its pods; "
        "for a file, use -f."
    )

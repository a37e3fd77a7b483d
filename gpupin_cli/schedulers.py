"""Whether a pod's scheduler exists. What admission wrote into the pod outlives an uninstall."""

import msgspec

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.settings import Routing
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import WirePod
from gpupin_cli.snapshot import Snapshot


def never_scheduled_because(
    snapshot: Snapshot, pod: Json, *, is_admitted: bool = True
) -> str | None:
    """Why no scheduler will place this pod, however much room there is. Completes "it ..."."""
    routing = snapshot.flags["routing"] if snapshot.installation.exists else None
    since = f"gpupin's routing is {routing}" if routing else "gpupin is not installed"
    if pod["spec"].get("schedulerName") == keys.SCHEDULER_NAME and routing is not Routing.DEDICATED:
        return f"names scheduler {keys.SCHEDULER_NAME}, which does not run since {since}"
    if routing and not is_admitted:  # the webhook will take out a limit that is stale
        return None
    is_served = {
        keys.MANAGED_RESOURCE: routing is Routing.DEFAULT_SCHEDULER,
        keys.RELAY_RESOURCE: routing is not None,
    }
    for resource, served in is_served.items():
        if not served and msgspec.convert({"spec": pod["spec"]}, WirePod).has_limit(resource):
            return f"has the limit {resource}, which nothing serves since {since}"
    return None


def is_scheduler_down(snapshot: Snapshot) -> bool:
    """False too for a user who may not look."""
    deployments = f"/apis/apps/v1/namespaces/{snapshot.installation.namespace}/deployments"
    try:
        found = snapshot.kube.find(f"{deployments}/gpupin-scheduler")
    except ApiError as error:
        if error.status != 403:
            raise
        return False
    return not (found and found["status"].get("readyReplicas"))

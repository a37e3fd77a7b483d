"""The KubeSchedulerConfiguration that goes with this extender. A test checks the chart's."""

from typing import Any

from gpupin.model.formats import keys
from gpupin.settings import Routing

# A score of 10 then adds 200, as much as preferred affinity; see `ranking.scores`.
WEIGHT = 2
# The plugins that score a pod's own preferences, with kube-scheduler's default weights.
PREFERENCES = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "InterPodAffinity": 2,
    "PodTopologySpread": 2,
}
# In our own scheduler all of those weigh this much more. One point of ours then adds 200, and
# NodeResourcesFit, which adds 100 at most, can only break ties.
TIE_BREAK_FACTOR = 10


def scheduler_configuration(
    url: str, routing: Routing, namespace: str, tls_directory: str | None = None
) -> dict[str, Any]:
    extender: dict[str, Any] = {
        "urlPrefix": url.rstrip("/"),
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "preemptVerb": "preempt",
        "bindVerb": "bind",
        "weight": WEIGHT,
        "nodeCacheCapable": True,
        "ignorable": False,  # or the scheduler would bind a pod itself when we refuse to
        "httpTimeout": "15s",
    }
    if tls_directory:
        extender["enableHTTPS"] = True
        extender["tlsConfig"] = {
            "caFile": f"{tls_directory}/ca.crt",
            "certFile": f"{tls_directory}/client.crt",
            "keyFile": f"{tls_directory}/client.key",
        }
    configuration: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        # The scheduler samples nodes before it asks us, and would miss the one that is free.
        "percentageOfNodesToScore": 100,
        "extenders": [extender],
    }
    if routing is Routing.DEFAULT_SCHEDULER:
        extender["managedResources"] = [{"name": keys.MANAGED_RESOURCE, "ignoredByScheduler": True}]
        return configuration

    extender["weight"] = WEIGHT * TIE_BREAK_FACTOR
    scaled = [{"name": name, "weight": n * TIE_BREAK_FACTOR} for name, n in PREFERENCES.items()]
    # The scheduler's defaults spread pods, which would undo `binpack`.
    score = {"enabled": scaled, "disabled": [{"name": "NodeResourcesBalancedAllocation"}]}
    resources = [{"name": name, "weight": 1} for name in ("cpu", "memory", keys.GPU_RESOURCE)]
    packing = {"type": "MostAllocated", "resources": resources}
    arguments = [
        {"name": "NodeResourcesFit", "args": {"scoringStrategy": packing}},
        {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},  # only a pod's own
    ]
    return configuration | {
        "leaderElection": {"resourceName": "gpupin-scheduler", "resourceNamespace": namespace},
        "profiles": [
            {
                "schedulerName": keys.SCHEDULER_NAME,
                "plugins": {"score": score},
                "pluginConfig": arguments,
            }
        ],
    }

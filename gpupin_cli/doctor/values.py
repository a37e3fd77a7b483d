"""The chart's values that fit this cluster, each with the reason."""

from collections.abc import Iterator
from typing import NamedTuple

import yaml

from gpupin.model.formats import keys
from gpupin.settings import Injection
from gpupin.sources.kube.client import Json
from gpupin.text import printable
from gpupin_cli.doctor.injection import fitting_injection, operator_policy
from gpupin_cli.doctor.platforms import gpu_nodes, is_stock_gke
from gpupin_cli.installed import EXEMPT_BY_DEFAULT
from gpupin_cli.snapshot import Snapshot
from webhook.edits.injection import CDI_RUNTIME_CLASS

# The containers of NVIDIA's own pods, which see GPUs and so would wait for the webhook.
NVIDIA_CONTAINERS = (*keys.PLUGIN_CONTAINERS, "nvidia-dcgm-exporter", "gpu-feature-discovery")


class Advice(NamedTuple):
    because: str
    values: Json | None = None


def as_yaml(snapshot: Snapshot) -> str:
    parts = (*_injection(snapshot), *_exempt(snapshot), *_prometheus(snapshot))
    return "".join(
        f"# {printable(because)}\n" + (yaml.safe_dump(values, sort_keys=False) if values else "")
        for because, values in parts
    )


def _injection(snapshot: Snapshot) -> Iterator[Advice]:
    kube, nodes = snapshot.kube, gpu_nodes(snapshot)
    if snapshot.ledger.directory.slices:
        yield Advice("NVIDIA's DRA driver offers devices.", {"injection": str(Injection.DRA)})
    elif (policy := operator_policy(kube)) is not None:
        setup, injection = fitting_injection(policy)
        yield Advice(f"The GPU Operator has {setup}.", {"injection": str(injection)})
    elif nodes and all(map(is_stock_gke, nodes)):
        because = "On stock GKE a pin gets no GPU. Use deploy/platforms/gke.yaml too."
        yield Advice(because, {"pins": "deny"})
    else:
        yield Advice("There is no GPU Operator.", {"injection": str(Injection.ENV)})
        if kube.find(f"/apis/node.k8s.io/v1/runtimeclasses/{CDI_RUNTIME_CLASS}"):
            because = "NVIDIA's runtime has a class, so it may not be the nodes' default."
            yield Advice(because, {"runtimeClass": CDI_RUNTIME_CLASS})


def _exempt(snapshot: Snapshot) -> Iterator[Advice]:
    namespaces = {
        each["metadata"]["namespace"]
        for each in snapshot.kube.items("/apis/apps/v1/daemonsets")
        if any(
            c["name"] in NVIDIA_CONTAINERS for c in each["spec"]["template"]["spec"]["containers"]
        )
    }
    if others := sorted(namespaces.difference(EXEMPT_BY_DEFAULT)):
        because = f"NVIDIA's own pods run in {', '.join(others)}, which must be admins' only."
        yield Advice(because, {"exemptNamespaces": [*EXEMPT_BY_DEFAULT, *others]})


def _prometheus(snapshot: Snapshot) -> Iterator[Advice]:
    listed = snapshot.kube.find("/apis/monitoring.coreos.com/v1/prometheuses") or {}
    found = listed.get("items") or []
    if len(found) != 1:
        yield Advice("Set prometheus.url to the Prometheus that scrapes dcgm-exporter.")
        return
    spec, namespace = found[0].get("spec") or {}, found[0]["metadata"]["namespace"]
    url = f"http://prometheus-operated.{namespace}:9090{spec.get('routePrefix', '').rstrip('/')}"
    yield Advice(
        "The cluster's one Prometheus. It must scrape dcgm-exporter.", {"prometheus": {"url": url}}
    )
    selectors = (
        spec.get(f"{kind}Selector") or {} for kind in ("serviceMonitor", "podMonitor", "rule")
    )
    labels = {k: v for each in selectors for k, v in (each.get("matchLabels") or {}).items()}
    monitoring = {"enabled": True} | ({"labels": labels} if labels else {})
    yield Advice("So that it scrapes gpupin, and loads its alerts.", {"monitoring": monitoring})

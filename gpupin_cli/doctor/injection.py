"""Checks that a pinned GPU would reach its container, and that pins suit NVIDIA's Operator."""

import re
from collections.abc import Iterator

from gpupin.model.cluster.dra import has_claimable_devices
from gpupin.model.cluster.nodes import Node
from gpupin.model.formats import keys
from gpupin.settings import Injection, Pins
from gpupin.sources import dra
from gpupin.sources.kube.client import Json, Kube
from gpupin.text import some_of
from gpupin_cli.doctor.pins import pins_of
from gpupin_cli.doctor.platforms import gpu_nodes, is_stock_gke, runs_bottlerocket
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.snapshot import Snapshot
from webhook.edits.injection import CDI_RUNTIME_CLASS

UNPRIVILEGED_MAY_PIN = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
NRI_NAMESPACES = "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES"
TOOLKIT_DAEMON_SET = "metadata.name=nvidia-container-toolkit-daemonset"
OPERATOR_RUNS_DRIVER = "nvidia.com/gpu.deploy.driver"  # `pre-installed` where the host has one


def injection(snapshot: Snapshot) -> Iterator[Result]:
    """If anything does not fit, what does is left unsaid: the pin gets no GPU all the same."""
    uses_dra = snapshot.flags["injection"] is Injection.DRA
    results = [*_platforms(snapshot), *(_by_claim if uses_dra else _by_runtime)(snapshot)]
    yield from [each for each in results if each.level != "ok"] or results


def _platforms(snapshot: Snapshot) -> Iterator[Result]:
    def goes_by_claim(node: Node) -> bool:
        return has_claimable_devices(node) and snapshot.flags["injection"] is Injection.DRA

    def pinners_on(nodes: set[str]) -> set[str]:
        return {pin.by for pin in pins_of(snapshot) if pin.state.node.name in nodes}

    nodes = {node.name: node for node in gpu_nodes(snapshot) if not goes_by_claim(node)}
    allows_pins = snapshot.flags["pins"] is Pins.ALLOW
    if stock := {name for name, node in nodes.items() if is_stock_gke(node)}:
        finding = f"a pin gets no GPU on {some_of(stock)}: stock GKE ignores {keys.VISIBLE_DEVICES}"
        if (pinners := pinners_on(stock)) or allows_pins:
            yield fail(
                finding + (f". These pin one: {some_of(pinners)}" if pinners else ""),
                "Run NVIDIA's GPU Operator on those nodes. Or do without pins, and set pins=deny.",
            )
        else:
            yield ok(f"{finding}, and pins are denied")
    # The API does not show that setting, so this cannot be more than a warning.
    hardened = nodes.keys() & runs_bottlerocket(snapshot.kube)
    if hardened and (allows_pins or pinners_on(hardened)):
        yield warn(
            f"by default a pin gets no GPU on {some_of(hardened)}: Bottlerocket ignores "
            f"{keys.VISIBLE_DEVICES} in unprivileged pods",
            "Turn on settings.nvidia-container-runtime.visible-devices-envvar-when-unprivileged "
            "there. Or do without pins, and set pins=deny.",
        )


def _by_claim(snapshot: Snapshot) -> Iterator[Result]:
    if snapshot.ledger.directory.slices:
        yield ok("injection is dra, and NVIDIA's DRA driver offers devices")
        return
    has_api = snapshot.kube.find(dra.API)
    cause = f"no node has a {keys.DRA_DRIVER} ResourceSlice" if has_api else dra.NO_API
    yield fail(f"injection is dra, but {cause}", "Install the driver, or change injection.")


def _by_runtime(snapshot: Snapshot) -> Iterator[Result]:
    chosen, runtime_class = snapshot.flags["injection"], snapshot.flags["runtime_class"]
    if snapshot.ledger.directory.slices:
        yield warn(
            f"injection is {chosen}, so NVIDIA's DRA driver may give a pinned GPU to a claim",
            "Set injection=dra.",
        )
    needed = runtime_class or (CDI_RUNTIME_CLASS if chosen is Injection.CDI else None)
    if needed and not snapshot.kube.find(f"/apis/node.k8s.io/v1/runtimeclasses/{needed}"):
        yield fail(
            f"pinned pods get RuntimeClass {needed}, which does not exist", "Set runtimeClass."
        )
    policy = operator_policy(snapshot.kube)
    if policy is None:
        yield ok(f"injection is {chosen}; there is no GPU Operator to compare that with")
    else:
        yield from _against_operator(policy, chosen, runtime_class)
        if chosen is Injection.NRI:
            yield from _nri_plugin(snapshot, policy.get("toolkit") or {})


def _nri_plugin(snapshot: Snapshot, toolkit: Json) -> Iterator[Result]:
    """The Operator says where it runs, and with which toolkit, on that toolkit's DaemonSet."""
    found = snapshot.kube.items("/apis/apps/v1/daemonsets", {"fieldSelector": TOOLKIT_DAEMON_SET})
    image = found[0]["spec"]["template"]["spec"]["containers"][0]["image"] if found else ""
    version = re.search(r"(?:^|:)v?1\.(\d+)\.", f"{toolkit.get('version', '')}:{image}")
    own, operators = snapshot.installation.namespace, {d["metadata"]["namespace"] for d in found}
    variables = {each["name"]: each.get("value") or "" for each in toolkit.get("env") or ()}
    allowed = operators.union(map(str.strip, variables.get(NRI_NAMESPACES, "").split(",")))
    if version and int(version[1]) < 20:
        yield fail(
            f"the NRI plugin of toolkit 1.{version[1]} (GPU Operator 26.3) serves only its own "
            "namespace, so neither pins nor gpupin's agent get a GPU",
            "Upgrade it to 26.7, or set its cdi.nriPluginEnabled=false and injection=cdi.",
        )
    elif own not in allowed:
        yield fail(
            f"NVIDIA's NRI plugin gives no GPU to gpupin's agent in namespace {own}, so the agent "
            "cannot label its node, and keeps replacing its pod",
            f"Add {own} to {NRI_NAMESPACES} in the GPU Operator's toolkit.env.",
        )


def fitting_injection(policy: Json) -> tuple[str, Injection]:
    """For the GPU Operator's ClusterPolicy, with what that has turned on."""
    cdi = policy.get("cdi") or {}
    if cdi.get("nriPluginEnabled"):
        return "its NRI plugin on", Injection.NRI
    return ("CDI on", Injection.CDI) if cdi.get("enabled") else ("CDI off", Injection.ENV)


def _against_operator(policy: Json, chosen: Injection, runtime_class: str) -> Iterator[Result]:
    setup, fitting = fitting_injection(policy)
    is_legacy = (fitting, chosen, runtime_class) == (Injection.CDI, Injection.ENV, "nvidia-legacy")
    if chosen is fitting or is_legacy:
        yield ok(f"injection {chosen} fits the GPU Operator, which has {setup}")
    else:
        yield fail(
            f"injection is {chosen}, but the GPU Operator has {setup}, so pins may get no GPU",
            f"Set injection={fitting}.",
        )
    env = (policy.get("toolkit") or {}).get("env") or ()
    if chosen is not Injection.NRI and {"name": UNPRIVILEGED_MAY_PIN, "value": "false"} in env:
        yield fail(
            f"the GPU Operator's toolkit has {UNPRIVILEGED_MAY_PIN}=false, so a pin in an "
            "unprivileged pod gets no GPU",
            "Remove that from its toolkit.env, or turn on its NRI plugin and set injection=nri.",
        )


def driver_upgrades(snapshot: Snapshot) -> Iterator[Result]:
    """The Operator evicts only pods with a GPU limit, and cannot unload a driver that is in use."""
    policy = operator_policy(snapshot.kube)
    if policy is None or (policy.get("driver") or {}).get("enabled") is False:
        return
    unseen = [
        pin
        for pin in pins_of(snapshot)
        if pin.state.node.labels.get(OPERATOR_RUNS_DRIVER) == "true" and not pin.demand.limits
        if pin.exists or pin.demand.shared or not pin.state.node.follows_assignments
    ]
    if unseen:
        node = min(pin.state.node.name for pin in unseen)
        yield warn(
            "a driver upgrade by the GPU Operator would stall, since it evicts only pods with a "
            f"GPU limit, and these pins have none: {some_of({pin.by for pin in unseen})}",
            "Stop them before an upgrade. New exclusive pins get a limit after: "
            f"gpupin relay enable {node} --mode exact",
        )


def operator_policy(kube: Kube) -> Json | None:
    policies = (kube.find("/apis/nvidia.com/v1/clusterpolicies") or {}).get("items")
    return policies[0].get("spec") or {} if policies else None

"""Containers that may see GPUs which they neither pinned nor requested."""

from collections.abc import Iterator

from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.formats import keys
from gpupin.model.formats.device_list import Kind
from webhook.admission import Admission, Objection, container, refuse, warn
from webhook.edits import manifest
from webhook.rules.well_formed import lists_of


def sees_only_its_own(admission: Admission) -> Iterator[Objection]:
    namespace, confined = admission.namespace, admission.why_pins_are_denied
    remedy = f"Remove it, and {'' if confined else 'pin by UUID or '}ask for {keys.GPU_RESOURCE}."
    if namespace.isolated:
        confined = f"namespace {namespace.name} is isolated"
    for gpus in admission.container_gpus:
        for cause, effect in _unchecked_lists(gpus):
            if confined:
                yield refuse(f"{container(gpus)}: {cause}, and {confined}", remedy)
            else:
                yield warn(f"{container(gpus)}: {cause}, {effect}")
        # `void` cannot shield this one: it would also hide the devices that the kubelet picks.
        has_request = gpus.limits and not gpus.pins and gpus.variable.kind is Kind.UNSET
        # Such requests are common, so it takes isolation, and not just denied pins, to refuse them.
        if namespace.isolated and has_request and gpus.imports_variable:
            yield refuse(
                f"{container(gpus)} has an envFrom that could set {keys.VISIBLE_DEVICES}, and "
                f"{confined}",
                "Give envFrom a prefix, or list the variables under env.",
            )


def pins_are_unprivileged(admission: Admission) -> Iterator[Objection]:
    for gpus, raw in admission.containers():
        if gpus.pins and manifest.read(raw, ("securityContext", "privileged")):
            yield warn(
                f"{container(gpus)} is privileged, so it sees every GPU of its node, "
                "and not only what it pins"
            )


def _unchecked_lists(gpus: ContainerGpus) -> Iterator[tuple[str, str]]:
    for name, devices in lists_of(gpus):
        if devices.kind is Kind.ALL:
            yield f'{name} is "all"', "so it may see every GPU of its node"
        elif devices.kind is Kind.UNCHECKED:
            yield f"{name} {devices.cause}", "so it is not a checked pin"

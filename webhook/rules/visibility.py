"""Containers that may see GPUs which they neither pinned nor requested."""

from collections.abc import Iterator

from gpupin.model import keys
from gpupin.model.device_list import Kind
from gpupin.model.requests import ContainerGpus
from webhook.admission import Admission, Objection, container, refuse, warn
from webhook.rules.well_formed import lists_of


def sees_only_its_own(admission: Admission) -> Iterator[Objection]:
    isolated = f"namespace {admission.namespace.name} is isolated"
    for gpus in admission.container_gpus:
        for cause, effect in _unchecked_lists(gpus):
            if admission.namespace.isolated:
                yield refuse(
                    f"{container(gpus)}: {cause}, and {isolated}",
                    f"Remove it, and pin by UUID or ask for {keys.GPU_RESOURCE}.",
                )
            else:
                yield warn(f"{container(gpus)}: {cause}, {effect}")
        # `void` cannot shield this one: it would also hide the devices that the kubelet picks.
        has_request = gpus.limits and not gpus.pins and gpus.variable.kind is Kind.UNSET
        if admission.namespace.isolated and has_request and gpus.imports_variable:
            yield refuse(
                f"{container(gpus)} has an envFrom that could set {keys.VISIBLE_DEVICES}, and "
                f"{isolated}",
                "Give envFrom a prefix, or list the variables under env.",
            )


def _unchecked_lists(gpus: ContainerGpus) -> Iterator[tuple[str, str]]:
    for name, devices in lists_of(gpus):
        if devices.kind is Kind.ALL:
            yield f'{name} is "all"', "so it may see every GPU of its node"
        elif devices.kind is Kind.UNCHECKED:
            yield f"{name} {devices.cause}", "so it is not a checked pin"

"""Where a namespace may not pin, its pods may not name a device in any other way either."""

from collections.abc import Iterator, Mapping

from gpupin.model.cluster.quota import charged_as
from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.cluster.selector_annotations import HAMI_USE_UUID, MODEL, ONE_OF
from gpupin.model.formats import keys
from gpupin.model.formats.device_list import Kind, parse
from gpupin.text import quoted
from webhook.admission import Admission, Objection, container, refuse

CDI_ANNOTATION = "cdi.k8s.io/"
CHOOSE_A_KIND = f'To choose a kind of GPU, add an annotation such as {MODEL}: "A100".'
_NAMES_NOTHING = (Kind.UNSET, Kind.NOTHING)


def names_no_device(admission: Admission) -> Iterator[Objection]:
    if not (denied := admission.why_pins_are_denied):
        return
    for gpus in admission.container_gpus:
        if gpus.variable.kind not in _NAMES_NOTHING or gpus.claimed:
            yield refuse(
                f"{container(gpus)} {_what_it_names(gpus)}, but {denied}",
                _instead(admission, gpus),
            )
    yield from annotations_name_no_device(admission.pod.annotations, denied)


def annotations_name_no_device(annotations: Mapping[str, str], denied: str) -> Iterator[Objection]:
    """All of them, since one for a container that does not exist serves a later debug container."""
    for key, value in annotations.items():
        if _names_devices(key, value):
            yield refuse(
                f"annotation {quoted(key)} names devices, but {denied}",
                f"Remove it, and ask for GPUs with a limit on {keys.GPU_RESOURCE}. {CHOOSE_A_KIND}",
            )


def _names_devices(key: str, value: str) -> bool:
    if keys.is_nri_annotation(key):
        return parse(value).kind not in _NAMES_NOTHING
    if key.startswith(CDI_ANNOTATION):  # other vendors' devices are not gpupin's concern
        return keys.NVIDIA_RESOURCES in value
    return key in (ONE_OF, HAMI_USE_UUID) and bool(value.strip(", "))


def _what_it_names(gpus: ContainerGpus) -> str:
    if gpus.pins:
        return f"pins {gpus.pins[0]}"
    if gpus.variable.text:
        return f"sets {keys.VISIBLE_DEVICES} to {quoted(gpus.variable.text)}"
    return f"has an {keys.VISIBLE_DEVICES} that {gpus.variable.cause}"


def _instead(admission: Admission, gpus: ContainerGpus) -> str:
    remove = f"Remove {keys.VISIBLE_DEVICES if gpus.variable.kind is not Kind.UNSET else 'the pin'}"
    if gpus.limits:
        return f"{remove}: the container's limit gets it its GPUs. {CHOOSE_A_KIND}"
    resource = keys.GPU_RESOURCE
    if gpus.pins and (nodes := admission.nodes_with(gpus.pins[0])):
        resource = charged_as(nodes[0], gpus.pins[0])[0]
    limit = f"resources: {{limits: {{{resource}: {len(gpus.pins) or 1}}}}}"
    return f"{remove}, and write {limit}. {CHOOSE_A_KIND}"

"""HAMi's limits for a part of a GPU. At 100% they ask for what every pod gets here."""

from collections.abc import Iterator

from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.cluster.selector_annotations import KIND, MIN_MEMORY
from gpupin.model.formats.quantities import parse_quantity
from gpupin.settings import Injection, Routing
from gpupin.sources.kube.client import Json
from webhook.admission import Admission, Objection, warn
from webhook.edits import manifest
from webhook.edits.pin_limits import set_limits

PERCENTAGES = ("nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
FRACTIONS = ("nvidia.com/gpumem", *PERCENTAGES, "nvidia.com/priority")


def no_fractions(admission: Admission) -> Iterator[Objection]:
    for gpus, container in () if admission.has_other_scheduler else admission.containers():
        limits, whole = _limits(container), _whole_card_limits(gpus, container)
        for name in (name for name in FRACTIONS if name in limits and name not in whole):
            yield warn(
                f"gpupin cannot honour {name}, and the pod waits until a node offers that. "
                f"For a whole GPU remove it; {MIN_MEMORY} asks for enough memory"
            )


def drop_whole_card_limits(admission: Admission) -> None:
    for gpus, container in () if admission.has_other_scheduler else admission.containers():
        if names := _whole_card_limits(gpus, container):
            set_limits(container, {}, remove=names)
            if _could_get_a_part(admission):
                annotation = ("metadata", "annotations", KIND)
                present = manifest.read(admission.manifest, annotation)
                manifest.write(admission.manifest, annotation, present or Kind.WHOLE.value)


def _could_get_a_part(admission: Admission) -> bool:
    """Under DRA, a selector that came this late would not be in the pod's claims."""
    can_select = admission.routing is not Routing.NONE
    can_select &= admission.settings.injection is not Injection.DRA
    wanted = {name for name, _ in admission.demand.requested}
    return can_select and any(wanted & n.offers.keys() for n in admission.devices.divided_nodes())


def _whole_card_limits(gpus: ContainerGpus, container: Json) -> list[str]:
    limits = _limits(container)
    names = [name for name in FRACTIONS if name in limits]
    at_100 = all(name in PERCENTAGES and parse_quantity(limits[name] or 0) == 100 for name in names)
    return names if at_100 and (gpus.limits or gpus.pins) else []


def _limits(container: Json) -> Json:
    return manifest.read(container, ("resources", "limits")) or {}

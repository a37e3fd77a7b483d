"""A selector is never silently ignored."""

from collections.abc import Iterator

from gpupin.model import selector_annotations as annotations
from gpupin.model.allocate.refusals import LIST_DEVICES
from gpupin.model.allocate.select import unmet_part
from gpupin.model.devices import Device
from gpupin.model.selectors import Rule
from gpupin.model.text import printable, quoted
from gpupin.settings import Routing
from webhook.admission import Admission, Objection, container, refuse, warn

HAMI_FRACTIONS = tuple(
    f"nvidia.com/{name}" for name in ("gpumem", "gpumem-percentage", "gpucores", "priority")
)
MAX_MODELS_SHOWN = 5
WAITS = "so the pod will wait"


def selector_can_be_met(admission: Admission) -> Iterator[Objection]:
    demand, selector = admission.demand, admission.demand.selector
    keys = selector.annotations
    if admission.has_other_scheduler:  # HAMi's annotations are then meant for that one
        keys = tuple(key for key in keys if key in annotations.OWN)
    if not keys:
        return
    if selector.problems:
        for problem in selector.problems:
            yield refuse(f"annotation {problem.annotation} {problem.cause}", problem.remedy)
    elif not demand.device_requests:
        yield warn(f"annotation {keys[0]} has no effect, since no container has a GPU limit")
    else:
        yield from _pins_match(admission)
        if demand.requested:
            if not admission.limits_by_claim:
                yield from _reaches_the_extender(admission, keys[0])
            yield from _some_device_matches(admission)


def no_fractions(admission: Admission) -> Iterator[Objection]:
    for name in () if admission.has_other_scheduler else HAMI_FRACTIONS:
        if admission.pod.has_limit(name):
            yield warn(
                f"gpupin cannot honour {name}, and the pod waits until a node offers that. "
                f"For a whole GPU remove it; {annotations.MIN_MEMORY} asks for enough memory"
            )


def _pins_match(admission: Admission) -> Iterator[Objection]:
    node = admission.node
    for gpus in admission.container_gpus:
        if node and gpus.pins:
            devices = [node.devices[uuid] for uuid in gpus.pins]
            if unmet := unmet_part(node, admission.demand.selector, devices):
                yield refuse(
                    f"{container(gpus)} pins devices that do not match {unmet}",
                    "Pin other devices, or remove that annotation.",
                )


def _reaches_the_extender(admission: Admission, key: str) -> Iterator[Objection]:
    if admission.has_other_scheduler:
        yield refuse(
            f"scheduler {quoted(admission.spec['schedulerName'])} would ignore annotation {key}",
            "Remove schedulerName, or that annotation.",
        )
    elif admission.settings.routing is Routing.NONE:
        yield refuse(
            f"annotation {key} cannot be enforced, since gpupin is installed with routing: none",
            "Remove it, and pin by UUID or use a nodeSelector; or ask an admin.",
        )


def _some_device_matches(admission: Admission) -> Iterator[Objection]:
    """Only a warning, since nodes come and go."""
    selector = admission.demand.selector
    devices = admission.devices.examples(uuid for rule in selector.rules for uuid in rule.uuids)
    for position, rule in enumerate(selector.rules):
        matching = list(filter(rule.accepts, devices))
        if not matching:
            others = " and the pod's other annotations" if position else ""
            yield warn(f"no GPU matches {rule}{others}, {WAITS}. {_what_there_is(rule, devices)}")
            return
        devices = matching
    needs_links = selector.nvlink and any(r.amount > 1 for r in admission.demand.device_requests)
    if needs_links and not admission.devices.has_nvlink():
        yield warn(f"no node is known to have NVLink, which {annotations.NVLINK} needs, {WAITS}")


def _what_there_is(rule: Rule, devices: list[Device]) -> str:
    if rule.min_bytes and (largest := max((d.memory_mib or 0 for d in devices), default=0)):
        return f"The largest has {largest}Mi"
    models = sorted({device.model for device in devices if device.model})
    if models and (rule.models or rule.model_parts):
        more = ", ..." if len(models) > MAX_MODELS_SHOWN else ""
        return printable(f"There are: {', '.join(models[:MAX_MODELS_SHOWN])}{more}")
    return LIST_DEVICES

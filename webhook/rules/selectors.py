"""A selector is never silently ignored."""

from collections.abc import Iterator

from gpupin.model.allocate.refusals import LIST_DEVICES
from gpupin.model.allocate.select import unmet_part
from gpupin.model.cluster import selector_annotations as annotations
from gpupin.model.cluster.card_models import nearest_models
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.selectors import Rule
from gpupin.settings import Routing
from gpupin.text import printable, quoted
from webhook.admission import Admission, Objection, container, refuse, warn
from webhook.rules.hints import did_you_mean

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
            yield from list(_some_device_matches(admission)) or _every_item_matches(admission)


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


def _every_item_matches(admission: Admission) -> Iterator[Objection]:
    """A slip in an exclusion would otherwise give the pod the very card that it is to avoid."""
    devices, rules = admission.devices, admission.demand.selector.rules
    examples = devices.examples(uuid for rule in rules for uuid in rule.uuids)
    models = {each.model for each in examples if each.model}
    known = {uuid for each in examples for uuid in (each.uuid, each.parent)}
    for rule in rules:
        has = f"annotation {rule.annotation} has"
        if absent := [i for i in rule.model_items if not any(rule.names(i, m) for m in models)]:
            nearest = ", ".join(nearest_models(" ".join(absent), models, MAX_MODELS_SHOWN))
            hint = printable(f"The nearest are: {nearest}") if nearest else LIST_DEVICES
            yield warn(f"{has} {quoted(', '.join(absent), 200)}, which matches no GPU. {hint}")
        if unknown := sorted(rule.uuids - known):
            more = f" and {len(unknown) - 1} more" if unknown[1:] else ""
            hint = did_you_mean(admission, unknown[:1])
            yield warn(f"{has} {quoted(unknown[0])}{more}, which no node has. {hint}")


def _what_there_is(rule: Rule, devices: list[Device]) -> str:
    if rule.min_bytes and (largest := max((d.pods_memory_mib for d in devices), default=0)):
        return f"The largest has {largest}Mi"
    models = sorted({device.model for device in devices if device.model})
    if models and rule.model_items:
        shown = nearest_models(" ".join(rule.model_items), models, MAX_MODELS_SHOWN)
        more = ", ..." if len(models) > MAX_MODELS_SHOWN else ""
        return printable(f"There are: {', '.join(shown)}{more}")
    return LIST_DEVICES

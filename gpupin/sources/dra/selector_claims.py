"""The resource claims that stand in for a pod's GPU limits.

The webhook names them in the pod, and the claim controller makes their templates. Both work them
out here, from the pod's selector, if it has one, and its record of the limits.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from gpupin.model.cluster.dra import can_claim_resource, device_class_of
from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.cluster.selectors import Rule
from gpupin.model.formats import keys
from gpupin.model.formats.effective_request import held_as_each_starts
from gpupin.sources import dra
from gpupin.sources.dra import cel
from gpupin.sources.kube.client import Json

NAME_PREFIX = "gpupin-selected-"  # of the pod's entries, and of their templates
MAX_DEVICES = 32  # the API server's limit for one claim

Record = dict[str, dict[str, Annotated[int, Meta(gt=0)]]]  # by container, then by resource


class Template(NamedTuple):
    """Asks for so many devices of one resource, which pass all of the rules."""

    resource: str
    amount: int
    rules: tuple[Rule, ...]

    @property
    def name(self) -> str:
        """A digest of what the author wrote and not of the CEL, so that versions agree on it."""
        texts = {rule.annotation: rule.text for rule in self.rules}
        asked = msgspec.json.encode([self.resource, self.amount, texts], order="sorted")
        return NAME_PREFIX + hashlib.sha256(asked).hexdigest()[:32]

    def claim_spec(self) -> Json:
        expressions = list(map(cel.rule_expression, self.rules))
        if self.resource != keys.GPU_RESOURCE:
            expressions.append(cel.profile_expression(self.resource))
        return dra.request_spec(device_class_of(self.resource), expressions, self.amount)


class RequestClaim(NamedTuple):
    template: Template
    containers: tuple[str, ...]  # those that get its devices


def claims_for(
    containers: Iterable[ContainerGpus], rules: tuple[Rule, ...]
) -> Iterator[RequestClaim]:
    """Claims for just the pod's effective request.

    As with the device plugin, an init container's devices go on to the containers after it. A
    container cannot have part of a claim, so a claim ends wherever some container's devices do.
    """
    for resource, spans in sorted(_device_spans(containers).items()):
        ends = sorted({0, *(span.stop for span in spans.values())})
        for start, stop in pairwise(ends):
            users = tuple(name for name, span in spans.items() if start in span)
            yield RequestClaim(Template(resource, stop - start, rules), users)


def _device_spans(containers: Iterable[ContainerGpus]) -> dict[str, dict[str, range]]:
    """Numbers the pod's devices of each resource from 0, and says which each container gets."""
    spans: dict[str, dict[str, range]] = {}
    requesting = [gpus for gpus in containers if not gpus.pins]
    totals = held_as_each_starts((gpus.role, gpus.limits) for gpus in requesting)
    for gpus, held in zip(requesting, totals, strict=True):
        for resource, amount in gpus.limits.items():
            span = range(held[resource] - amount, held[resource])
            spans.setdefault(resource, {})[gpus.container] = span
    return spans


def recorded_limits(annotations: Mapping[str, str]) -> Record:
    """Empty unless it is a record that the webhook could have written."""
    try:
        record = msgspec.json.decode(annotations.get(dra.CLAIMED_LIMITS, "{}"), type=Record)
    except msgspec.DecodeError:
        return {}
    resources = (resource for limits in record.values() for resource in limits)
    return record if all(map(can_claim_resource, resources)) else {}


def with_recorded_limits(
    containers: Iterable[ContainerGpus], annotations: Mapping[str, str]
) -> list[ContainerGpus]:
    """The containers as their author wrote them. A pin or a limit added to a copy wins."""
    record = recorded_limits(annotations)
    return [
        replace(gpus, limits=record[gpus.container])
        if gpus.container in record and not (gpus.pins or gpus.limits)
        else gpus
        for gpus in containers
    ]

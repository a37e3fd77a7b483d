"""The types of the fields that rules and edits reach as plain JSON.

The API server has checked them, but a file or a hand-made request has not been. Converting to
these types first turns a wrong one into an error that names the field.
"""

from typing import Any

from msgspec import field

from gpupin.sources.kube.meta import Object, Wire
from gpupin.sources.objects.pods import PREFERRED
from gpupin.sources.objects.selection import REQUIRED


class Requirement(Wire):
    key: str = ""
    values: list[str] | None = None


class Selector(Wire):
    match_expressions: list[Requirement] | None = None
    match_fields: list[Requirement] | None = None


class NodeTerms(Wire):
    node_selector_terms: list[Selector] | None = None


class NodeAffinity(Wire):
    required: NodeTerms | None = field(default=None, name=REQUIRED)


class PodTerm(Wire):
    label_selector: Selector | None = None


class WeightedPodTerm(Wire):
    pod_affinity_term: PodTerm | None = None


class PodAffinity(Wire):
    required: list[PodTerm] | None = field(default=None, name=REQUIRED)
    preferred: list[WeightedPodTerm] | None = field(default=None, name=PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Resources(Wire):
    claims: list[dict[str, str]] | None = None


class Container(Wire):
    command: list[str] | None = None
    args: list[str] | None = None
    resources: Resources | None = None
    security_context: dict[str, Any] | None = None


class PodSpec(Wire):
    affinity: Affinity | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[dict[str, Any]] | None = None
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None


class Pod(Wire):
    spec: PodSpec


class Strategy(Wire):
    rolling_update: dict[str, int | str] | None = None


class WorkloadSpec(Wire):
    replicas: int | None = None
    parallelism: int | None = None
    strategy: Strategy | None = None
    update_strategy: Strategy | None = None
    job_template: "Workload | None" = None


class Workload(Object):
    spec: WorkloadSpec | None = None

"""Flags that several commands share."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpupin.settings import (
    AdmissionSettings,
    EvictionSettings,
    IdleSettings,
    LedgerSettings,
    PlacementSettings,
    PrometheusSettings,
)

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Flags = dict[str, Any]
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
Settings = TypeVar("Settings", bound="DataclassInstance")

DEFAULT_NAMESPACE = "gpupin"

HELP = {
    "routing": "How GPU pods reach the extender.",
    "injection": "How the runtime hands over a pinned device.",
    "mixing": "Whether pins and requests may share a node that has no relay.",
    "gpu_resource": "Another resource name for GPUs, as NAME or NAME=MODEL. Repeatable.",
    "gpu_taint": "A taint that merely marks GPU nodes, as KEY or KEY=VALUE. Repeatable.",
    "pins": "Whether a namespace without the label gpupin.io/pins may name devices.",
    "preemption": "Whether pods may be evicted to make room for others.",
    "max_grace_seconds": "The longest grace period of a pod that is evicted, except by priority.",
    "line_after_seconds": "A pod that has waited so long for several GPUs gets a hold; 0 is never.",
    "line_max_nodes_percent": "The most that such holds cover, of the nodes that could serve them.",
    "reclaim_notice_seconds": "The notice that a pod gets when it is past its namespace's limit.",
    "user_label": "A pod label or annotation that names its user. Repeatable; the first counts.",
    "dra_taint_rules": "Whether DRA devices are tainted while cordoned, sick or in outside use.",
    "node_hold_seconds": "How long, in all, a waiting pin may keep requests off a whole node.",
    "runtime_class": "Runtime class for pinned pods that name none; with cdi, nvidia by default.",
    "max_lag_seconds": "How far a reading may run behind the GPU.",
    "stale_seconds": "The age at which a reading is dropped.",
    "busy_memory_mib": "A device is busy if it uses more memory, and more than when it is empty.",
    "busy_percent": "A device that is used more is busy.",
    "prometheus_url": "Prometheus, Thanos or Mimir, with its path prefix.",
    "prometheus_token_file": "File with a bearer token; read anew for each query.",
    "prometheus_username": "User name for basic auth.",
    "prometheus_password_file": "File with the password for basic auth.",
    "prometheus_ca_file": "File with the CA that signed its certificate.",
    "prometheus_header": "An extra header, as 'Name: value'. Repeatable.",
    "prometheus_selector": 'Label matchers for this cluster\'s series, as cluster="prod".',
    "prometheus_timeout_seconds": "How long to wait for each query.",
    "refresh_seconds": "How often a server polls. Over 2,500 GPUs, it asks Prometheus less often.",
    "metric_memory_used": "Used memory, in MiB.",
    "metric_memory_free": "Free memory, in MiB.",
    "metric_gpu_percent": "GPU use, from 0 to 100.",
    "metric_engine_ratio": "Engine use, from 0 to 1.",
    "strategy": "binpack keeps whole nodes free for large jobs.",
    "shortlist": "Offer the scheduler at most this many of the best nodes; 0 offers all that fit.",
    "max_evictions_per_minute": "No further preemption begins once this many pods were evicted.",
    "exempt_namespace": "A namespace whose pods are never evicted. Repeatable.",
    "idle_percent": "A job is idle if its GPU use and its memory both average less.",
    "idle_seconds": "The window of that average.",
}


class Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is no number", param, ctx)

    def _describe_range(self) -> str:
        return f"{self.min:g} to {self.max:g}"


class Lines(click.types.StringParamType):
    envvar_list_splitter = "\n"


SECONDS = Number(0.01, 1e9)


def option(*names: str, **attributes: Any) -> Decorator:
    flag = next(name for name in names if name.startswith("--"))
    variable = "GPUPIN_" + flag[2:].upper().replace("-", "_")
    return click.option(*names, envvar=variable, show_default=True, **attributes)


def combine(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def flags_for(*classes: "type[DataclassInstance]") -> Decorator:
    """A flag for each field of these settings."""
    fields = {field.name: field for cls in classes for field in dataclasses.fields(cls)}
    return combine(*map(_flag, fields.values()))


def settings(cls: type[Settings], flags: Mapping[str, Any]) -> Settings:
    return cls(**{field.name: flags[field.name] for field in dataclasses.fields(cls)})


def _flag(field: dataclasses.Field[Any]) -> Decorator:
    kind: Any = str
    if isinstance(field.default, StrEnum):
        kind = Values(type(field.default))
    elif isinstance(field.default, tuple):
        kind = Lines()
    elif field.type is bool:
        kind = click.BOOL
    elif field.type is int:
        kind = click.IntRange(field.metadata.get("at_least", 0))
    elif field.type is float:
        is_positive = field.name.endswith("_seconds") and not field.metadata.get("may_be_zero")
        kind = SECONDS if is_positive else Number(0, 1e9)
    return option(
        "--" + field.name.replace("_", "-"),
        type=kind,
        default=field.default,
        multiple=isinstance(kind, Lines),
        help=HELP[field.name],
    )


class Values(click.Choice[StrEnum]):
    """click would offer an enum's names, such as DEFAULT_SCHEDULER."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice)


cluster = combine(
    option("--kubeconfig", metavar="FILE", help="As for kubectl."),
    option("--context", help="As for kubectl."),
)
namespace = option("-n", "--namespace", help="As for kubectl.")
output = option(
    "-o", "--output", type=click.Choice(["wide", "json", "yaml"]), help="As for kubectl."
)
install_namespace = option(
    "--install-namespace",
    default=DEFAULT_NAMESPACE,
    help="Where the chart is installed, if that cannot be looked up. "
    "Its settings are the defaults of the flags below.",
)
ledger = flags_for(LedgerSettings, PrometheusSettings)
# Commands that show no pods take these too, and ignore them, as kubectl does for nodes.
scope = combine(namespace, option("-A", "--all-namespaces", is_flag=True, help="As for kubectl."))
view = combine(output, scope, cluster, install_namespace, ledger)
admission = flags_for(AdmissionSettings)
admission_and_ledger = flags_for(AdmissionSettings, LedgerSettings, PrometheusSettings)
gpu_resource = option("--gpu-resource", type=Lines(), multiple=True, help=HELP["gpu_resource"])
injection, pins = (
    _flag(AdmissionSettings.__dataclass_fields__[name]) for name in ("injection", "pins")
)
placement = flags_for(PlacementSettings)
eviction = flags_for(EvictionSettings)
idle = flags_for(IdleSettings)

"""Settings and their defaults. Each field is a flag of the same name and a GPUPIN_* variable."""

from dataclasses import dataclass, field
from enum import StrEnum


class Routing(StrEnum):
    """How GPU pods reach the extender."""

    DEDICATED = "dedicated"
    DEFAULT_SCHEDULER = "default-scheduler"
    NONE = "none"


class Injection(StrEnum):
    """How the container runtime hands over a pinned device."""

    ENV = "env"
    CDI = "cdi"
    NRI = "nri"
    DRA = "dra"


class Mixing(StrEnum):
    """Whether pins and requests may share a node on which no relay hides pinned devices."""

    FORBID = "forbid"
    ALLOW = "allow"


class Pins(StrEnum):
    """Whether a namespace may name devices."""

    ALLOW = "allow"
    DENY = "deny"


class Strategy(StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"


@dataclass(frozen=True)
class AdmissionSettings:
    routing: Routing = Routing.DEDICATED
    injection: Injection = Injection.ENV
    mixing: Mixing = Mixing.FORBID
    pins: Pins = Pins.ALLOW
    preemption: bool = True
    runtime_class: str | None = None
    gpu_resource: tuple[str, ...] = ()


@dataclass(frozen=True)
class LedgerSettings:
    mixing: Mixing = Mixing.FORBID
    gpu_resource: tuple[str, ...] = ()
    # As KEY or KEY=VALUE. NVIDIA, GKE and EKS use the first, and AKS the second.
    gpu_taint: tuple[str, ...] = ("nvidia.com/gpu", "sku=gpu", "gpu=true", "dedicated=gpu")
    preemption: bool = True
    max_grace_seconds: int = field(default=120, metadata={"at_least": 1})
    node_hold_seconds: float = field(default=600, metadata={"may_be_zero": True})
    line_after_seconds: float = field(default=0, metadata={"may_be_zero": True})
    line_max_nodes_percent: float = 25
    reclaim_notice_seconds: float = 1800
    user_label: tuple[str, ...] = ()
    dra_taint_rules: bool = False
    # dcgm-exporter collects every 30 s, and NVIDIA's charts scrape it every 15 s.
    max_lag_seconds: float = 45
    stale_seconds: float = 90
    # Real idle devices show up to 13 MiB; a real small job showed 98.
    busy_memory_mib: float = 64
    busy_percent: float = 5


@dataclass(frozen=True)
class PrometheusSettings:
    prometheus_url: str | None = None
    prometheus_token_file: str | None = None
    prometheus_username: str | None = None
    prometheus_password_file: str | None = None
    prometheus_ca_file: str | None = None
    prometheus_header: tuple[str, ...] = ()
    prometheus_selector: str = ""
    prometheus_timeout_seconds: float = 10
    refresh_seconds: float = 5
    metric_memory_used: str = "DCGM_FI_DEV_FB_USED"
    metric_memory_free: str = "DCGM_FI_DEV_FB_FREE"
    metric_gpu_percent: str = "DCGM_FI_DEV_GPU_UTIL"
    metric_engine_ratio: str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"


@dataclass(frozen=True)
class PlacementSettings:
    strategy: Strategy = Strategy.BINPACK
    shortlist: int = 0


@dataclass(frozen=True)
class EvictionSettings:
    max_evictions_per_minute: int = field(default=60, metadata={"at_least": 1})
    exempt_namespace: tuple[str, ...] = (
        "kube-system",
        "gpu-operator",
        "nvidia-gpu-operator",
        "nvidia-device-plugin",
        "nvidia-dra-driver-gpu",
    )


@dataclass(frozen=True)
class IdleSettings:
    idle_percent: float = 50
    idle_seconds: float = 600


# For enabling relays, by the command and by the chart.
RELAYS_AT_ONCE = 3
RELAY_STEP_SECONDS = 120

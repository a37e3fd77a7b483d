"""What NVML or dcgm-exporter says of a GPU's health. `cluster.health` judges it."""

from msgspec import Struct


class Xid(Struct, frozen=True, gc=False):
    """An error that the driver has reported."""

    code: int
    at: int | None = None  # in Unix seconds; None once it is old


class Signals(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    """What one source says of a GPU. It is stored on nodes, so fields are only ever added."""

    xids: tuple[Xid, ...] = ()
    uncorrectable_errors: int = 0  # of its memory, since its last reset
    remapped_rows: int = 0  # memory rows that had such an error, in its whole life
    remap_pending: bool = False  # bad memory is taken out of use at the next reset
    remap_failed: bool = False
    needs_reset: bool = False  # the driver says so
    needs_reboot: bool = False
    unreadable: bool = False  # NVML gives its UUID, and then an error
    since: int | None = None  # when the agent first saw just these, in Unix seconds


NO_SIGNALS = Signals()

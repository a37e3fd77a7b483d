"""What the past says of devices that are held but idle, or in use by no pod."""

from msgspec import Struct

from gpupin.model.cluster.readings import Average


class WastedSince(Struct, frozen=True):
    """Times, by the series of the device."""

    idle: dict[str, float] = {}
    outside_use: dict[str, float] = {}


def is_idle(average: Average, idle_percent: float, busy_percent: float) -> bool:
    """Little use is excused by much memory, as with a model that is served. No use is not.

    Some cards, such as the GB10, have no memory series. They are judged by use alone.
    """
    fills_memory = (average.memory_percent or 0) >= idle_percent
    return average.percent < idle_percent and not (fills_memory and average.percent > busy_percent)

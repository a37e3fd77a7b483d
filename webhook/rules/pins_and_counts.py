"""Pins and counts in one pod. The kubelet picks a count's devices without regard to pins."""

from collections.abc import Iterator

from gpupin.settings import Injection, Mixing
from webhook.case import Case, Objection, container, refuse, warn


def pins_and_counts(case: Case) -> Iterator[Objection]:
    pinning = [ask for ask in case.asks if ask.pins]
    counting = [ask for ask in case.asks if ask.limits and not ask.pins]
    for ask in (ask for ask in pinning if ask.limits):
        both = f"{container(ask)} has a pin and a {next(iter(ask.limits))} limit"
        if case.injection is Injection.ENV:
            yield warn(f"{both}: the pin wins, and the limit books a GPU for nothing")
        elif case.injection is Injection.DRA:
            yield warn(f"{both}: the limit is dropped")
        else:
            yield refuse(
                f"{both}, and with {case.injection} injection the pin would be lost.\n"
                "Remove the limit: the pin alone reserves the device."
            )
    if pinning and counting and case.settings.mixing is Mixing.FORBID:
        yield refuse(
            f"{container(pinning[0])} pins a device and {container(counting[0])} asks for any, "
            "so the kubelet could give both the same one.\nPin in both containers, or in neither."
        )

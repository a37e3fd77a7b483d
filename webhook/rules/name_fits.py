"""With NRI injection a container's name becomes part of an annotation's name."""

from collections.abc import Iterator

from gpupin.settings import Injection
from webhook.case import Case, Objection, container, refuse

MAX_NAME = 63 - len("container.")


def name_fits(case: Case) -> Iterator[Objection]:
    for ask in case.asks if case.injection is Injection.NRI else ():
        if ask.pins and not ask.annotation.uuids and len(ask.container) > MAX_NAME:
            yield refuse(
                f"{container(ask)} pins a device, but its name is too long for NVIDIA's NRI "
                f"annotation.\nShorten it to {MAX_NAME} characters."
            )

"""With NRI injection a container's name becomes part of an annotation's name."""

from collections.abc import Iterator

from gpupin.settings import Injection
from webhook.admission import Admission, Objection, container, refuse

MAX_NAME = 63 - len("container.")


def name_fits(admission: Admission) -> Iterator[Objection]:
    for gpus in admission.container_gpus if admission.injection is Injection.NRI else ():
        if gpus.pins and not gpus.annotation.uuids and len(gpus.container) > MAX_NAME:
            yield refuse(
                f"{container(gpus)} pins a device, but its name is too long for NVIDIA's NRI "
                "annotation",
                f"Shorten it to {MAX_NAME} characters.",
            )

"""What admission answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpupin.sources.kube.client import Json
from webhook.admission import Mode, Objection, refuse


@dataclass
class AdmissionResult:
    objections: list[Objection] = field(default_factory=list)
    enforced: bool = True  # if not, refusals are only reported
    patch: list[Json] = field(default_factory=list)
    patched: Json | None = None  # the pod with the patch applied

    @classmethod
    def of(
        cls, objections: Iterable[Objection], mode: Mode, patch: Iterable[Json] = ()
    ) -> "AdmissionResult":
        return cls(list(dict.fromkeys(objections)), mode is Mode.ENFORCE, list(patch))

    @property
    def reasons_to_refuse(self) -> list[Objection]:
        return [objection for objection in self.objections if objection.refuses]

    @property
    def refusals(self) -> list[str]:
        return [reason.message for reason in self.reasons_to_refuse if self.enforced]

    @property
    def waived(self) -> list[str]:
        """The refusals that are only reported."""
        return [reason.message for reason in self.reasons_to_refuse if not self.enforced]

    @property
    def warnings(self) -> list[str]:
        return [objection.message for objection in self.objections if not objection.refuses]

    def on_final_object(self, mode: Mode) -> "AdmissionResult":
        """What is about to be stored must be something that admission would leave as it is."""
        if self.refusals or not self.patch:
            return AdmissionResult.of(self.reasons_to_refuse, mode)
        paths = ", ".join(operation["path"] for operation in self.patch[:5])
        objection = refuse(
            f"the pod's pin, lock or routing was changed after gpupin had set it ({paths})",
            "Try again, in case its node was changing. If it recurs, ask an admin which other "
            "mutating webhook does that.",
        )
        return AdmissionResult.of([objection], mode)

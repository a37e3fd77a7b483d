"""What admission answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpupin.sources.kube import Json
from webhook.case import Mode, Objection, refuse


@dataclass
class Verdict:
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)  # refusals that are only reported
    patch: list[Json] = field(default_factory=list)

    @classmethod
    def of(
        cls, objections: Iterable[Objection], mode: Mode, patch: Iterable[Json] = ()
    ) -> "Verdict":
        verdict = cls(patch=list(patch))
        fatal = verdict.refusals if mode is Mode.ENFORCE else verdict.waived
        for objection in dict.fromkeys(objections):
            (fatal if objection.fatal else verdict.warnings).append(objection.message)
        return verdict

    def on_final_object(self, mode: Mode) -> "Verdict":
        """What is about to be stored must be something that admission would leave as it is."""
        if self.refusals or not self.patch:
            return Verdict(self.refusals, waived=self.waived)
        paths = ", ".join(operation["path"] for operation in self.patch[:5])
        message = (
            f"the pod's pin, lock or routing was changed after gpupin had set it ({paths}).\n"
            "Ask an admin which other mutating webhook does that."
        )
        return Verdict.of([refuse(message)], mode)

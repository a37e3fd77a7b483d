"""How a check ends."""

from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class Result(NamedTuple):
    check: str
    verdict: Verdict
    summary: str  # it goes into the report, so it has no name and no UUID
    detail: str = ""  # for the terminal alone
    remedy: str = ""


class Ended(Exception):
    """Ends a check early. Its arguments are those of the result, after the check's name."""

    def result(self, check: str) -> Result:
        return Result(check, *self.args)


def failed(summary: str, detail: str, remedy: str) -> Ended:
    return Ended(Verdict.FAILED, summary, detail, remedy)


def skipped(summary: str, detail: str = "") -> Ended:
    return Ended(Verdict.SKIPPED, summary, detail)

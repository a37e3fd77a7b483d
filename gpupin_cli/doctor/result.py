"""What a check finds."""

from collections.abc import Collection

from gpupin.model.reports.view import Row

MAX_NAMES = 5


class Result(Row):
    level: str
    finding: str
    remedy: str | None = None


def ok(finding: str) -> Result:
    return Result(level="ok", finding=finding)


def warn(finding: str, remedy: str) -> Result:
    return Result(level="warn", finding=finding, remedy=remedy)


def fail(finding: str, remedy: str) -> Result:
    return Result(level="fail", finding=finding, remedy=remedy)


def some_of(names: Collection[str]) -> str:
    rest = len(names) - MAX_NAMES
    return ", ".join(sorted(names)[:MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")

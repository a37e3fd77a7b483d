"""What a check finds."""

from gpupin.model.reports.view import Row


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

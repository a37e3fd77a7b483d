"""The services' log: one line for each record, as text or as JSON."""

import json
import logging
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from gpupin.text import printable

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")
FIELDS = ("pod", "node", "devices")
# At `debug` the libraries would log each request, some with their headers.
OWN_LOGGERS = (
    "gpupin",
    "gpupin_cli",
    "webhook",
    "scheduler_ext",
    "node_agent",
    "claim_controller",
    "dashboard",
    "certs",
)


def start(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    number = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(number, logging.INFO), handlers=[handler])
    for name in OWN_LOGGERS:
        logging.getLogger(name).setLevel(number)


def about(
    pod: str | None = None, node: str | None = None, devices: Iterable[str] = ()
) -> dict[str, object]:
    """The `extra` of a record. In JSON these are fields to search by."""
    return dict(zip(FIELDS, (pod, node, sorted(set(devices))), strict=True))


class Condition(NamedTuple):
    """Something that lasts, with what is logged when it begins and when it ends."""

    began: str
    ended: str
    about: Mapping[str, object]
    level: int = logging.INFO


class Changes:
    """Logs a condition once when it begins or changes, and once when it ends."""

    def __init__(self, log: logging.Logger, is_wanted: Callable[[], bool] = lambda: True) -> None:
        self._log, self._is_wanted = log, is_wanted
        self._before: Mapping[Hashable, Condition] = {}

    def update(self, current: Mapping[Hashable, Condition]) -> None:
        before, self._before = self._before, current
        if not self._is_wanted():
            return
        for key, each in before.items():
            if key not in current:
                self._log.info("%s", each.ended, extra=each.about)
        for key, each in current.items():
            if key not in before or before[key].began != each.began:
                self._log.log(each.level, "%s", each.began, extra=each.about)


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))  # or a user's text could forge a line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: getattr(record, name, None) for name in FIELDS},
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in line.items() if value})

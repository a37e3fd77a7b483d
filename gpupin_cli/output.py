"""Printing as kubectl does: plain columns, JSON or YAML. Colour only on a terminal."""

import csv
import io
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from gpupin.model.formats.period import duration
from gpupin.text import printable

Columns = Mapping[str, Callable[[Any], object]]

# What a spreadsheet would run as a formula, or turn into a number or a date. A semicolon parts the
# cells in many countries, and quotes are no protection there.
_FORMULA = re.compile(r"(^|(?<=;))(?=[\s\"]*[=+\-@])")
_NUMBER_OR_DATE = re.compile(r"\d+(\.\d+)?(e-?\d+)?|\d+(-\d+){1,2}", re.IGNORECASE)


def paint(text: str, colour: str | None) -> str:
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}%"


def gib(mib: float | None) -> str | None:
    return None if mib is None else f"{mib / 1024:.1f}Gi"


def reservation_column(rows: Iterable[Any]) -> Columns:
    """Only if one of these devices or jobs is in a reservation."""

    def cell(row: Any) -> str | None:
        is_lent = row.borrowed and row.reservation
        return f"{row.reservation} (borrowed)" if is_lent else row.reservation

    return {"RESERVATION": cell} if any(row.reservation for row in rows) else {}


def held_for_line(idle: int, since: float) -> str:
    return f"{idle} idle, and held for a large pod for {duration(time.time() - since)} now"


def note(text: str) -> None:
    click.echo(f"{paint('note:', 'yellow')} {printable(text)}", err=True)


def print_document(document: object, output: str | None) -> bool:
    """Print JSON or YAML, if that is what was asked for."""
    if output not in ("json", "yaml"):
        return False
    import json

    import msgspec
    import yaml

    # Both escape whatever is not ASCII, control characters included.
    plain = msgspec.json.decode(msgspec.json.encode(document))
    text = (
        json.dumps(plain, indent=2) if output == "json" else yaml.safe_dump(plain, sort_keys=False)
    )
    click.echo(text.rstrip("\n"))
    return True


def print_csv(rows: Sequence[Any], columns: Columns) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(read(row)) for read in columns.values()] for row in rows)
    click.echo(text.getvalue(), nl=False)


def print_table(
    rows: Sequence[Any], columns: Columns, colour: Callable[[Any], str | None] = lambda row: None
) -> None:
    lines = [list(columns), *([_cell(read(row)) for read in columns.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells, tint in zip(lines, [None, *map(colour, rows)], strict=True):
        click.echo(paint("   ".join(map(str.ljust, cells, widths)).rstrip(), tint))


def show(
    document: Mapping[str, object],
    rows: Sequence[Any],
    columns: Columns,
    *,
    output: str | None,
    notes: Iterable[str],
    when_empty: str | None,
    wide: Columns | None = None,
    colour: Callable[[Any], str | None] = lambda row: None,
) -> None:
    """What is missing goes into the document, or beside the table on standard error."""
    notes = list(notes)
    if print_document({**document, "notes": notes}, output):
        return
    if rows:
        print_table(rows, {**columns, **(wide or {})} if output == "wide" else columns, colour)
    elif when_empty:
        click.echo(when_empty, err=True)
    for text in notes:
        note(text)


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else printable(str(value))


def _csv_cell(value: object) -> object:
    """An apostrophe tells a spreadsheet that text follows."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if _NUMBER_OR_DATE.fullmatch(text) else _FORMULA.sub("'", text)

"""Kubernetes quantities, such as `2`, `500m`, `1e3` or `40Gi`."""

import re
from decimal import Decimal

Quantity = str | int | float

# Kubernetes caps larger amounts at this too.
MAX_AMOUNT = 2**63 - 1

_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate("num", start=-3)},
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", start=1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", start=1)},
}
# The limits on digits keep the arithmetic quick, whatever the input.
_NUMBER = r"\+?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][+-]?\d{1,3})?"
_QUANTITY = re.compile(rf"({_NUMBER})({'|'.join(_UNITS)})?", re.ASCII)


def parse_quantity(quantity: Quantity) -> Decimal | None:
    """None if it is malformed or negative."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        return None
    return min(Decimal(match[1]) * _UNITS.get(match[2], 1), Decimal(MAX_AMOUNT))


def whole_number(quantity: Quantity | None) -> int:
    """Rounds down. A malformed quantity is 0 here, since the API server will refuse it."""
    return int(parse_quantity(quantity or 0) or 0)


def readable_amount(resource: str, thousandths: int) -> str:
    """As one would write it in a manifest, with one decimal where it is a size."""
    amount = thousandths / 1000
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for unit, size in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)):
            if amount >= size:
                return f"{round(amount / size, 1):g}{unit}"
    return f"{amount:.15g}"

"""A pod's selector annotations as flags: --model is gpupin.io/model."""

import re
from collections.abc import Collection

import click

from gpupin.model.cluster.selector_annotations import EXCLUDE, ONE_OF, OWN, read_selector
from gpupin.model.cluster.selectors import Selector
from gpupin.model.formats import uuids
from gpupin_cli.options import Flags

_FLAG_OF = {key: key.removeprefix("gpupin.io/") for key in OWN}
_SHORT_UUID = re.compile(r"((GPU|MIG)-)?[0-9a-f]{8}[0-9a-f-]{0,27}", re.IGNORECASE)


def selector_from(flags: Flags, known: Collection[str] = ()) -> Selector:
    """A short UUID stands for the one of the known UUIDs that starts with it."""
    annotations = {key: flags.get(flag.replace("-", "_")) or "" for key, flag in _FLAG_OF.items()}
    for key in (ONE_OF, EXCLUDE):
        items = [item.strip() for item in annotations[key].split(",")]
        annotations[key] = ",".join(
            uuids.resolve(item, known) if _SHORT_UUID.fullmatch(item) else item for item in items
        )
    selector = read_selector(annotations)
    for problem in selector.problems:
        flag = _FLAG_OF[problem.annotation]
        raise click.UsageError(f"--{flag} {problem.cause}. {problem.remedy}")
    return selector

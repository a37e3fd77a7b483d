"""Who uses GPUs without holding them, or could."""

from collections.abc import Iterator

from gpupin.model.formats.period import timestamp
from gpupin.model.reports.jobs import suspected_pods
from gpupin.model.reports.outside_use import OutsideUseRow, outside_use_rows
from gpupin.settings import IdleSettings, Routing
from gpupin.text import MAX_NAMES, printable, quoted, some_of
from gpupin_cli.doctor.result import Result, ok, warn
from gpupin_cli.options import settings
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Mode

GIVE_THEM_GPUS = (
    "Have them pin by UUID or ask for nvidia.com/gpu. "
    "The label gpupin.io/isolate=true on a namespace refuses such pods."
)


def causes(snapshot: Snapshot) -> Iterator[Result]:
    view = snapshot.view
    if any(state.outside_use for state in view.states()):
        snapshot.read_averages(settings(IdleSettings, snapshot.flags))
    rows = list(outside_use_rows(view))
    for row in rows[:MAX_NAMES]:
        yield warn(_in_words(row), f"{_protection(snapshot, row.node)} End the process.")
    if len(rows) > MAX_NAMES:
        yield warn(f"{len(rows) - MAX_NAMES} more are in outside use", "See: gpupin jobs -A")

    suspects = [
        f"{pod.ref} (on {pod.node}, by {quoted(view.ledger.suspects()[pod.uid].sees)})"
        for pod in suspected_pods(view)
    ]
    if suspects:
        yield warn(
            f"these pods see GPUs that they do not hold: {some_of(suspects)}", GIVE_THEM_GPUS
        )
    elif not rows:
        yield ok("no GPU is known to be in outside use, and no pod sees GPUs by `all` or by index")


def _protection(snapshot: Snapshot, node: str) -> str:
    """What keeps pods off a device in outside use, which grows with each stage of a migration."""
    modes = set(snapshot.installation.modes().values()) if snapshot.installation.exists else set()
    is_counted = snapshot.flags["routing"] is not Routing.NONE and bool(modes - {Mode.OFF})
    if snapshot.ledger.directory.nodes[node].relay:
        if is_counted and Mode.OFF not in modes:
            return "No pod gets it meanwhile."
        return "The relay keeps requests off it, but a pin that bypasses the extender can get it."
    if not is_counted:
        return "Nothing keeps pods off it yet."
    only = ", though not for pods of namespaces in mode off" if Mode.OFF in modes else ""
    return f"It counts as taken{only}. Without a relay the kubelet can still hand it out."


def _in_words(row: OutsideUseRow) -> str:
    since = f" since {timestamp(row.since)}" if row.since else ""
    processes = [
        f"{quoted(each.name or '?')} (PID {each.pid})"
        + f" of user {printable(each.user or '')}" * bool(each.user)
        for each in row.processes or ()
    ]
    by = f", by {some_of(processes)}" if processes else ""
    names = list(filter(None, row.suspects))
    suspects = f"; suspects: {some_of(names)}" if names else ""
    return f"{row.uuid} on {row.node} is in outside use{since}{by}{suspects}"

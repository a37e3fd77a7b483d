"""`gpupin explain`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from gpupin.errors import GpupinError
from gpupin.text import printable, quoted
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin_cli.explain.explanation import Explanation

MAX_NAMES = 10
UNLESS_PROTECTED = "unless a disruption budget forbids that"
TIES = "or other pods that tie with them"
BY_DRA = "left to the scheduler, which can serve it by DRA"
COLOURS = {
    **dict.fromkeys(("refused", "blocked", "failed"), "red"),
    **dict.fromkeys(("warning", "waits"), "yellow"),
    **dict.fromkeys(("placed", "admitted", "fits"), "green"),
}


@click.command()
@click.argument("target", metavar="[POD | KIND/NAME]", required=False)
@options.option(
    "-f", "--filename", type=click.File("rb"), help="A manifest, or - for standard input."
)
@options.namespace
@options.output
@options.cluster
@options.install_namespace
@options.admission_and_ledger
def explain(target: str | None, filename: BinaryIO | None, **flags: Any) -> None:
    """Say what admission does with a pod, and which nodes fit it.

    Takes a pod's name, a workload as in deploy/web, or a file.
    Exits with 1 if a pod would be refused.
    """
    from gpupin.sources.objects.manifests import MAX_BYTES, pods_in_manifest, read_manifests
    from gpupin_cli.explain.explanation import Explainer
    from gpupin_cli.explain.targets import fetch
    from gpupin_cli.snapshot import Snapshot

    if (target is None) == (filename is None):
        raise click.UsageError("Give either a name, such as train or deploy/web, or -f FILE.")
    manifests, skipped = [], []
    if filename:
        name = getattr(filename, "name", "<stdin>")
        documents = read_manifests(filename.read(MAX_BYTES + 1), name)
        manifests = list(filter(pods_in_manifest, documents))
        kinds = sorted({each["kind"] for each in documents if not pods_in_manifest(each)})
        skipped = [_skipped(kind) for kind in kinds]
        if not manifests:
            raise GpupinError("; ".join([f"{name} has no Pod and no workload", *skipped]))
    snapshot = Snapshot(flags, in_full=True)
    snapshot.notes += skipped
    explainer = Explainer(snapshot)
    manifests = manifests or [fetch(snapshot.kube, snapshot.namespace, str(target))]
    explanations = [
        found for each in manifests for found in explainer.explain(each, is_stored=not filename)
    ]

    if not output.print_document({"pods": explanations, "notes": snapshot.notes}, flags["output"]):
        for explanation in explanations:
            _print(explanation, every_name=flags["output"] == "wide")
        for note in snapshot.notes:
            output.note(note)
    if any(explanation.refusals for explanation in explanations):
        raise SystemExit(1)


def _skipped(kind: str) -> str:
    from gpupin.sources.objects.manifests import kind_meant

    meant = kind_meant(kind)
    return f"skipped kind {quoted(kind)}, which {f'is spelled {meant}' if meant else 'has no pod'}"


def _print(explanation: "Explanation", *, every_name: bool) -> None:
    limit = None if every_name else MAX_NAMES
    where = f", {explanation.template}" if explanation.template else ""
    click.echo(printable(f"{explanation.kind} {explanation.namespace}/{explanation.name}{where}"))
    click.echo(f"  {printable(explanation.summary)}")
    for label, text in (
        *_about_pod(explanation, limit),
        *_about_nodes(explanation, limit),
        *_never(explanation, limit),
    ):
        for number, line in enumerate(text.split("\n")):
            margin = output.paint(("" if number else label).ljust(10), COLOURS.get(label))
            click.echo(f"  {margin}{printable(line)}")


def _about_pod(explanation: "Explanation", limit: int | None) -> Iterator[tuple[str, str]]:
    yield "asks for", explanation.asks_for
    if pods := explanation.pods:
        places = [f"{name} {f'on {node}' if node else 'waiting'}" for name, node in pods.items()]
        yield "has pods", _some(places, limit)
    yield from (("refused", refusal) for refusal in explanation.refusals)
    yield from (("warning", warning) for warning in explanation.warnings)
    if failure := explanation.failed:
        yield "failed", f"on {explanation.node}: {failure.cause}"
        yield "kubelet", failure.kubelet_says
        yield "hint", failure.remedy
    elif explanation.node:
        yield "placed", f"on {explanation.node}"
    elif not explanation.refusals:
        yield "admitted", "\n".join(explanation.changes) or "unchanged"
    if explanation.scheduler_says:
        yield "waits", explanation.scheduler_says
    yield from (("blocked", cause) for cause in explanation.blocked)
    yield from (("reserved", line) for line in explanation.reservations[:limit])
    yield from (("line", line) for line in explanation.line[:limit])
    yield from (("notice", line) for line in explanation.notices[:limit])


def _about_nodes(explanation: "Explanation", limit: int | None) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[str]] = {}
    elsewhere = {*explanation.left_to_scheduler, *explanation.never_fits}
    for node, reason in explanation.nodes.items():
        if node not in elsewhere:
            by_reason.setdefault(reason or "", []).append(node)
    for reason, nodes in sorted(by_reason.items()):
        if reason:
            yield "no", f"{_some(nodes, limit)}: {reason}"
        elif unchecked := "; ".join(explanation.not_checked):
            yield "maybe", f"{_some(nodes, limit)}: has the GPUs. Not checked: {unchecked}"
        else:
            yield "fits", _some(nodes, limit)
    for node, containers in list(explanation.devices.items())[:limit]:
        lines = (f"{node}: {name} gets {', '.join(uuids)}" for name, uuids in containers.items())
        yield "devices", "\n".join(lines)
    if undecided := explanation.left_to_scheduler:
        yield (
            "maybe",
            f"{_some(undecided, limit)}: {BY_DRA}",
        )
    for node, pods in list(explanation.in_the_way.items())[:limit]:
        yield "waits for", f"{node}: {_some_pods(pods, limit)}"
    for node in explanation.evicting_on:
        yield "preempts", f"{node}: pods are ending there, and their GPUs are kept for it"
    for node, pods in explanation.victims.items():
        remarks = [TIES] * explanation.victims_tie
        remarks += [UNLESS_PROTECTED] * (not explanation.victims_checked)
        yield "preempts", ", ".join([f"{node}: would evict {_some_pods(pods, limit)}", *remarks])
    if explanation.evicts_nobody:
        yield "preempts", f"nobody: {explanation.evicts_nobody}"
    is_moot = (
        (explanation.blocked and explanation.can_start)
        or explanation.victims
        or explanation.evicting_on
    )
    if all(explanation.nodes.values()) and explanation.remedies and not is_moot:
        yield "hint", "\n".join(explanation.remedies)


def _never(explanation: "Explanation", limit: int | None) -> Iterator[tuple[str, str]]:
    """Folded into one line while another node could take the pod, except with `-o wide`."""
    nodes = explanation.never_fits
    if limit and explanation.can_start and nodes:
        yield "never", f"{_some(nodes, limit)}. To see why, add -o wide"
        return
    by_reason: dict[str | None, list[str]] = {}
    for node in nodes:
        by_reason.setdefault(explanation.nodes[node], []).append(node)
    yield from (("never", f"{_some(names, limit)}: {why}") for why, names in by_reason.items())


def _some_pods(pods: list[str | None], limit: int | None) -> str:
    hidden = pods.count(None)
    others = [f"{hidden} pod{'s' * (hidden > 1)} that you may not see"] if hidden else []
    return _some([*filter(None, pods), *others], limit)


def _some(names: list[str], limit: int | None) -> str:
    shown = names[:limit]
    return ", ".join(shown) + (f" and {rest} more" if (rest := len(names) - len(shown)) else "")

"""`gpupin explain`"""

from typing import TYPE_CHECKING, Any, BinaryIO

import click

from gpupin.errors import GpupinError
from gpupin.model.text import printable, quoted
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin_cli.explanation import Explanation

MAX_NAMES = 10


@click.command()
@click.argument("pod", required=False)
@options.option(
    "-f", "--filename", type=click.File("rb"), help="A manifest, or - for standard input."
)
@options.namespace
@options.output
@options.cluster
@options.install_namespace
@options.admission_and_ledger
def explain(pod: str | None, filename: BinaryIO | None, **flags: Any) -> None:
    """Say what admission does with a pod, and which nodes fit it.

    Exits with 1 if a pod would be refused.
    """
    from gpupin.sources.manifests import MAX_BYTES, pod_of, read_manifests
    from gpupin_cli.explanation import Explainer
    from gpupin_cli.snapshot import Snapshot

    if (pod is None) == (filename is None):
        raise click.UsageError("Give either a pod's name or -f FILE.")
    manifests, skipped = [], []
    if filename:
        name = getattr(filename, "name", "<stdin>")
        documents = read_manifests(filename.read(MAX_BYTES + 1), name)
        manifests = list(filter(pod_of, documents))
        kinds = sorted({each["kind"] for each in documents if not pod_of(each)})
        skipped = [f"skipped kind {quoted(kind)}, which has no pod" for kind in kinds]
        if not manifests:
            raise GpupinError("; ".join([f"{name} has no Pod and no workload", *skipped]))
    snapshot = Snapshot(flags, with_labels=True)
    snapshot.notes += skipped
    explainer = Explainer(snapshot)
    explanations = [explainer.explain(each) for each in manifests or [explainer.fetch(str(pod))]]

    if not output.print_document({"pods": explanations, "notes": snapshot.notes}, flags["output"]):
        for explanation in explanations:
            _print(explanation, every_name=flags["output"] == "wide")
        for note in snapshot.notes:
            output.note(note)
    if any(explanation.refusals for explanation in explanations):
        raise SystemExit(1)


def _print(explanation: "Explanation", *, every_name: bool) -> None:
    def say(label: str, text: str, colour: str | None = None) -> None:
        for line in text.split("\n"):
            click.echo(f"  {output.paint(label.ljust(10), colour)}{printable(line)}")
            label = ""

    def names(nodes: list[str]) -> str:
        rest = 0 if every_name else max(0, len(nodes) - MAX_NAMES)
        return ", ".join(nodes[: len(nodes) - rest]) + (f" and {rest} more" if rest else "")

    click.echo(printable(f"{explanation.kind} {explanation.namespace}/{explanation.name}"))
    say("asks for", explanation.asks_for)
    for refusal in explanation.refusals:
        say("refused", refusal, "red")
    for warning in explanation.warnings:
        say("warning", warning, "yellow")
    if explanation.node:
        say("placed", f"on {explanation.node}", "green")
    elif not explanation.refusals:
        say("admitted", "\n".join(explanation.changes) or "unchanged", "green")
    if explanation.scheduler_says:
        say("waits", explanation.scheduler_says, "yellow")

    by_reason: dict[str | None, list[str]] = {}
    for node, reason in explanation.nodes.items():
        if node not in explanation.left_to_scheduler:
            by_reason.setdefault(reason, []).append(node)
    for reason, nodes in sorted(by_reason.items(), key=lambda item: item[0] or ""):
        if reason:
            say("no", f"{names(nodes)}: {reason}")
        else:
            say("fits", names(nodes), "green")
    for node, containers in list(explanation.devices.items())[: None if every_name else MAX_NAMES]:
        lines = (f"{node}: {name} gets {', '.join(uuids)}" for name, uuids in containers.items())
        say("devices", "\n".join(lines))
    if undecided := explanation.left_to_scheduler:
        say("maybe", f"{names(undecided)}: left to the scheduler, which can serve it by DRA")
    if all(explanation.nodes.values()) and explanation.remedies:
        say("hint", "\n".join(explanation.remedies))

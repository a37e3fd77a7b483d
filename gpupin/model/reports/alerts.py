"""What needs an admin's eye, in words that name no pod."""

from collections.abc import Iterator

from gpupin.model.findings import findings_in
from gpupin.model.ledger import Ledger


def alerts(ledger: Ledger) -> Iterator[str]:
    for _, book in sorted(ledger.books.items()):
        if any(pod.demand.pins for pod in book.pods.values()):
            yield from (finding.summary for finding in findings_in(book))
        yield from book.node.problems if book.node else ()
    for uuid, nodes in ledger.directory.doubles().items():
        yield f"{uuid} is claimed by more than one node: {', '.join(sorted(nodes))}"

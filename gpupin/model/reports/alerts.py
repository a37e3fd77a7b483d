"""Problems for an admin, in words that name no pod."""

from collections.abc import Iterator

from gpupin.model.reports.findings import findings_on
from gpupin.model.state.ledger import Ledger


def alerts(ledger: Ledger) -> Iterator[str]:
    for name, node in sorted(ledger.directory.nodes.items()):
        yield from (finding.summary for finding in findings_on(ledger, name))
        yield from node.problems
    for uuid, nodes in ledger.directory.duplicates().items():
        yield f"{uuid} is claimed by more than one node: {', '.join(sorted(nodes))}"

"""The report to paste into an issue. It has no name of a node, pod or registry, and no UUID."""

from collections import Counter
from collections.abc import Sequence

from gpupin import __version__
from gpupin.model.reports.view import Row
from gpupin.sources.objects.nodes import NODES
from gpupin.text import printable
from gpupin_cli.verify import CheckName
from gpupin_cli.verify.results import Result, Verdict
from gpupin_cli.verify.site import Site


class Line(Row):
    check: str
    verdict: Verdict
    summary: str


class Report(Row):
    versions: dict[str, str]
    settings: dict[str, str]
    devices: dict[str, int]  # the node's, by model and kind
    results: list[Line]


def report_of(site: Site, results: Sequence[Result], driver: str | None) -> Report:
    snapshot, node = site.snapshot, site.node
    info = snapshot.kube.get(f"{NODES}/{node.name}")["status"].get("nodeInfo") or {}
    versions = {
        "gpupin": __version__,
        "kubernetes": ".".join(map(str, snapshot.kubernetes_version)),
        "kubelet": info.get("kubeletVersion"),
        "runtime": info.get("containerRuntimeVersion"),
        "driver": driver,
    }
    settings = {name: str(snapshot.flags[name]) for name in ("routing", "injection", "mixing")}
    kinds = (" ".join(filter(None, (row.model, row.profile, f"({row.kind})"))) for row in site.rows)
    return Report(
        versions={name: version or "unknown" for name, version in versions.items()},
        settings=settings | {"relay": node.relay.mode if node.relay else "none"},
        devices=Counter(kinds),
        results=[Line(check=r.check, verdict=r.verdict, summary=r.summary) for r in results],
    )


def as_text(report: Report) -> str:
    width = max(len(line.check) for line in report.results)
    lines = [
        "",
        "gpupin verify",
        *(", ".join(map(" ".join, each.items())) for each in (report.versions, report.settings)),
        *(f"{number} x {model}" for model, number in report.devices.items()),
        *(f"{each.verdict:<8} {each.check:<{width}}  {each.summary}" for each in report.results),
    ]
    return "\n".join(map(printable, lines))


def proves_nothing(results: Sequence[Result]) -> bool:
    """Unless the user has asked for just the check that needs no GPU."""
    on_gpus = [each for each in results if each.check != CheckName.NO_GPU]
    return all(each.verdict is Verdict.SKIPPED for each in on_gpus or results)

"""Large pods that small ones keep passing, and limits that reclaim nothing."""

from collections.abc import Iterator

from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys
from gpupin.model.formats.line import PassedOver
from gpupin.model.formats.period import HOUR
from gpupin.model.waiting.line import needs_the_line
from gpupin.model.waiting.outlook import could_serve, outlook
from gpupin.settings import Routing
from gpupin.sources.objects.reclaim import limits_by_namespace
from gpupin.text import some_of
from gpupin_cli.doctor.result import Result, ok, warn
from gpupin_cli.snapshot import Snapshot

LONG_WAIT_HOURS = 2


def large_pods(snapshot: Snapshot) -> Iterator[Result]:
    ledger, now = snapshot.ledger, snapshot.view.now
    turns = (turn for turn in ledger.line().turns if turn.passed_over == PassedOver.TIME_IS_UP)
    if spent := [pod.ref for turn in turns if (pod := ledger.waiting_pod(turn.pod))]:
        yield warn(
            f"a node was held for a day in vain, and is no longer, for {some_of(spent)}",
            f"Limit how long pods may run, with the namespace label {keys.RECLAIM_AFTER}.",
        )
    if ledger.settings.line_after_seconds:
        return

    def would_be_helped(pod: Pod) -> bool:
        serving = (state for state in snapshot.view.states() if could_serve(state, pod))
        outlooks = (outlook(ledger, state, pod, now) for state in serving)
        return any(each and each.in_the_way for each in outlooks)

    large = filter(needs_the_line, ledger.waiting_pods())
    old = [pod for pod in large if now - pod.created_at > LONG_WAIT_HOURS * HOUR]
    helped = {demand: would_be_helped(p) for demand, p in {p.demand: p for p in old}.items()}
    if starved := [pod.ref for pod in old if helped[pod.demand]]:
        yield warn(
            f"smaller pods can pass these for ever, which have waited over {LONG_WAIT_HOURS} hours "
            f"for several GPUs: {some_of(starved)}",
            "Set the chart value line.afterSeconds=1800. Small pods then wait longer.",
        )


def reclaim(snapshot: Snapshot) -> Iterator[Result]:
    """The check of spelling names a limit that cannot be read."""
    found = limits_by_namespace(snapshot.kube)
    evicting = {name: limits for name, limits in found.items() if limits.evicts}
    has_extender = snapshot.flags["routing"] is not Routing.NONE
    results = []
    if without := [
        name for name, each in evicting.items() if not (each.unused_after or each.after)
    ]:
        remedy = f"Add the label {keys.RECLAIM_UNUSED_AFTER} or {keys.RECLAIM_AFTER}."
        results.append(warn(f"nothing is reclaimed in {some_of(without)}: it has no limit", remedy))
    if exempt := evicting.keys() & snapshot.installation.exempt_namespaces:
        remedy = "Take it out of the chart's exemptNamespaces, or remove its labels."
        results.append(warn(f"nothing is reclaimed in {some_of(exempt)}: it is exempt", remedy))
    if evicting and not (snapshot.ledger.settings.preemption and has_extender):
        remedy = "It takes preemption: true, and another routing than none."
        results.append(warn(f"reclaim only reports in {some_of(evicting)}", remedy))
    if evicting:
        yield from results or [ok(f"GPUs are reclaimed in {some_of(evicting)}")]

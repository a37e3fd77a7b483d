"""Keeps a DeviceTaintRule for each DRA device that is cordoned, sick or in outside use."""

import logging
from collections.abc import Iterator

from gpupin.errors import ApiError, GpupinError
from gpupin.model.allocate.claims import own_taint, taint_reason
from gpupin.model.cluster.dra import can_claim, pool_and_name
from gpupin.model.cluster.taints import TaintRule
from gpupin.model.state.ledger import Ledger
from gpupin.sources import dra
from gpupin.sources.dra import taint_rules
from gpupin.sources.feed import Feed
from gpupin.sources.kube.client import Json, Kube

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1
# The chart has this role only while `dra.taintRules` is set. It owns the rules, so Kubernetes
# deletes them with it, however gpupin is removed and whether or not its image still runs.
OWNER = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpupin-taint-rules"


def wanted_rules(ledger: Ledger) -> Iterator[TaintRule]:
    for state in filter(None, map(ledger.state, ledger.node_names())):
        for each in state.devices.values():
            if can_claim(each.device) and (reason := taint_reason(each)):
                name = dra.claim_name(each.uuid)
                yield TaintRule(name, own_taint(reason), *pool_and_name(each.device))


class TaintRuleKeeper:
    def __init__(self, kube: Kube, feed: Feed) -> None:
        self._kube, self._feed = kube, feed

    def reconcile(self) -> None:
        if self._feed.not_current():
            return
        ledger = self._feed.ledger
        wanted = {rule.name: rule for rule in wanted_rules(ledger)}
        made = {n: rule for n, rule in ledger.directory.taint_rules.items() if dra.pinned_by(n)}
        changed = [name for name in wanted | made if wanted.get(name) != made.get(name)]
        if not changed:
            return
        version = taint_rules.served_version(self._kube)
        if version is None:
            raise GpupinError(f"no device is tainted: {taint_rules.NOT_SERVED}")
        owners = self._owners()
        errors = [self._write(name, wanted.get(name), version, owners) for name in changed]
        if error := next(filter(None, errors), None):  # only now, so that it held up no other
            raise error

    def _write(
        self, name: str, rule: TaintRule | None, version: str, owners: list[Json]
    ) -> ApiError | None:
        path = f"{taint_rules.path_of(version)}/{name}"
        try:
            if rule:
                self._kube.apply(path, taint_rules.manifest(rule, version, owners))
                log.info("tainted %s/%s as %s", rule.pool, rule.device, rule.taint.value)
            else:
                self._kube.delete(path)
                log.info("removed the taint of %s", dra.pinned_by(name))
        except ApiError as error:
            return error
        return None

    def _owners(self) -> list[Json]:
        """None without the chart."""
        if (role := self._kube.find(OWNER)) is None:
            return []
        names = {key: role["metadata"][key] for key in ("name", "uid")}
        return [{"apiVersion": role["apiVersion"], "kind": role["kind"], **names}]

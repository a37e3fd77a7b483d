"""`gpupin reclaim`, and what `explain` and `doctor` say of the line and of reclaim."""

import json
import re
import time

import msgspec
import pytest

from gpupin.model.formats import keys
from gpupin.model.formats.line import LineHold, StoredLine, Turn
from gpupin.model.formats.period import HOUR, timestamp
from sandbox.pods import pod
from tests.builders import gpus, with_relay
from tests.commands.canned import CannedCluster

MACHINE = gpus("n")


@pytest.fixture
def cluster():
    """For three hours a small pod has run, and a large one has waited."""
    cluster, then = CannedCluster(), timestamp(time.time() - 3 * HOUR)
    cluster.add_node(MACHINE, **with_relay(MACHINE, "exact", {0: {"holders": ("uid-1",)}}))
    running = {
        "phase": "Running",
        "containerStatuses": [{"state": {"running": {"startedAt": then}}}],
    }
    cluster.add(pod("small", gpus=1, nodeName="n"), status=running)
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    large = pod("large", gpus=4, schedulerName=keys.SCHEDULER_NAME)
    cluster.add(large, status={"conditions": [refused]})["metadata"]["creationTimestamp"] = then
    return cluster


def label(cluster, labels):
    cluster.add({"kind": "Namespace", "metadata": {"name": "team", "labels": labels}})


def test_doctor_suggests_the_line_while_it_is_off(cluster):
    (finding,) = cluster.about("line.afterSeconds")
    assert "for several GPUs: team/large" in finding
    assert cluster.about("line.afterSeconds", "--line-after-seconds=1800") == []


def test_a_hold_shows_and_explain_offers_a_deadline_that_works(cluster):
    hold = LineHold(node="n", since=time.time() - HOUR, starts_by=time.time() + HOUR)
    line = msgspec.json.encode(StoredLine(turns=(Turn(pod="uid-2", hold=hold),))).decode()
    cluster.add(
        {"kind": "ConfigMap", "metadata": {"name": "gpupin-holds"}}, "gpupin", data={"line": line}
    )

    def said(*arguments, **options):
        return cluster.run(*arguments, "--line-after-seconds=1800", **options).output

    for command in ("nodes", "gpus", "free"):
        assert "3 idle, and held for a large pod for 1h now" in said(command)
    assert f"It starts by {timestamp(hold.starts_by)}" in said("explain", "large")
    advice = said("explain", "-f", "-", input=json.dumps(pod(gpus=1)))
    assert "pod template" in advice
    assert "It could borrow held GPUs now" in advice
    seconds = int(re.search(r"activeDeadlineSeconds: (\d+)", advice)[1])
    in_time = json.dumps(pod(gpus=1, activeDeadlineSeconds=seconds))
    assert "fits      n" in said("explain", "-f", "-", input=in_time)


def test_reclaim_tries_a_limit_that_is_not_set(cluster):
    label(cluster, {keys.RECLAIM_AFTER: "1d"})
    assert cluster.report("reclaim")["pods"] == []
    report = cluster.report("reclaim", "-A", "--after", "2h")
    rows = [(row["name"], row["reason"], row["noticeUntil"]) for row in report["pods"]]
    assert (rows, report["gpus"]) == ([("small", "overtime", None)], 1)
    assert "unused pods may be missing" in cluster.run("reclaim", "--unused-after", "1h").stderr
    assert "such as 90m" in cluster.run("reclaim", "--after", "72").stderr


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({keys.RECLAIM_AFTER: "3days"}, "reclaims nothing; write a duration"),
        ({"gpupin.io/reclaim-unused": "2h"}, f"did you mean {keys.RECLAIM_UNUSED_AFTER}?"),
        ({keys.RECLAIM: "evcit"}, "did you mean gpupin.io/reclaim=evict?"),
        ({keys.RECLAIM: "evict"}, "it has no limit"),
    ],
)
def test_doctor_names_a_limit_that_reclaims_nothing(cluster, labels, words):
    label(cluster, labels)
    assert len(cluster.about(words)) == 1

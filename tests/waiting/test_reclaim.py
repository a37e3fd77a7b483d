"""Who gets notice of reclaim, and who is then evicted for whom."""

import pytest
from msgspec.structs import replace

from gpupin.errors import PrometheusError
from gpupin.model.formats import keys
from gpupin.model.formats.period import HOUR, timestamp
from gpupin.sources.objects.reservations import NAMESPACES
from sandbox.pods import pod
from tests.builders import World, gpus
from tests.eviction.contest import owned_by
from tests.reservations.campus import Campus

NOTICE = 1800
UNUSED_AFTER = {keys.RECLAIM: "evict", keys.RECLAIM_UNUSED_AFTER: "2h"}


class Hub(Campus):
    """A device is unused, unless the test says when it was last used."""

    def __init__(self, labels=UNUSED_AFTER, count=2, **options):
        super().__init__(machines=[gpus("n", count)], **options)
        self.last_used, self.has_prometheus = {}, True
        self.label(labels)

    def label(self, labels):
        self.api.objects[f"{NAMESPACES}/team"] = {"metadata": {"name": "team", "labels": labels}}

    def occupy(self, name, *positions, **fields):
        super().occupy(name, *positions, **fields)
        self.ledger.put_pod(replace(self.ledger.pod(name), running_since=self.now))

    def use(self, *positions):
        self.last_used |= dict.fromkeys(self.uuids(*positions), self.now)

    def find_unused(self, devices, seconds):
        if not self.has_prometheus:
            raise PrometheusError("no answer")
        return {d.series for d in devices if self.last_used.get(d.uuid, 0) < self.now - seconds}

    def after(self, seconds):
        """A look at the readings, and a round of the preemptor's. Gives who is evicted."""
        self.wait(seconds)
        self.reclaimer.run()
        return self.preempt(after=0)

    def with_notice(self):
        return sorted(self.ledger.plans().reclaim_notices)

    def waits(self, name="job", priority=0, **fields):
        self.refused(name, (), priority, **{"gpus": 2, "namespace": "batch"} | fields)


def owned_by_a(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


@pytest.fixture
def world():
    """A notebook has notice, which runs out in a second."""
    world = Hub()
    world.occupy("notebook", 0, 1, terminationGracePeriodSeconds=HOUR)
    assert (world.after(2 * HOUR - 1), world.with_notice()) == ([], [])
    assert (world.after(1), world.with_notice()) == ([], ["notebook/unused"])
    world.wait(NOTICE - 1)
    return world


def test_the_notice_comes_first_and_then_the_pod_gives_way_with_a_capped_grace_period(world):
    assert f"for 2h, which is its namespace's limit. From {timestamp(world.now + 1)}" in (
        world.last_told("notebook")
    )
    world.waits()
    assert (world.after(0), world.after(1)) == ([], ["notebook"])
    assert world.api.pods["notebook"]["metadata"]["deletionGracePeriodSeconds"] == 120
    assert "had left their GPUs unused" in world.last_told("job")


@pytest.mark.parametrize(
    "fields",
    [{"priority": -1}, {"gpus": 3}, {"preemptionPolicy": "Never"}, {"nodeSelector": {"a": "b"}}],
)
def test_nobody_is_evicted_unless_a_pod_waits_that_may_and_will_start(world, fields):
    assert world.after(HOUR) == []
    world.waits(**fields)
    assert world.after(HOUR) == []


def test_any_use_of_one_gpu_cancels_the_notice_and_the_next_is_a_full_one(world):
    world.use(1)
    world.waits()
    assert (world.after(1), world.with_notice()) == ([], [])
    assert world.reasons_told("notebook") == ["ReclaimNotice", "ReclaimCancelled"]
    assert [world.after(s) for s in (2 * HOUR, NOTICE - 60, 60)] == [[], [], ["notebook"]]


@pytest.mark.parametrize("change", ["use", "no prometheus", "report", "a longer limit"])
def test_all_is_checked_once_more_just_before(world, change):
    world.after(1)
    world.use(*[0] * (change == "use"))
    world.has_prometheus = change != "no prometheus"
    labels = {
        "report": {keys.RECLAIM: "report"},
        "a longer limit": {keys.RECLAIM_UNUSED_AFTER: "1d"},
    }
    world.label(UNUSED_AFTER | labels.get(change, {}))
    world.waits()
    assert (world.preempt(), world.preempt(), world.with_notice()) == ([], [], [])


def test_use_counts_that_no_extender_saw(world):
    world.use(0)
    world.waits()
    assert world.after(3 * HOUR) == []


def test_a_notice_outlasts_a_failover_and_a_failed_query(world):
    world.has_prometheus = False
    world.after(0)
    world.has_prometheus = True
    world.start_extender("second")
    assert (world.preempt(after=0), world.with_notice()) == ([], ["notebook/unused"])
    world.waits()
    assert world.after(1) == ["notebook"]
    assert world.reasons_told("notebook") == ["ReclaimNotice", "Preempted"]


def test_a_budget_protects_for_one_more_notice_period(world):
    world.protect(0, "notebook")
    world.waits()
    assert [world.after(s) for s in (1, NOTICE - 60, 60)] == [[], [], ["notebook"]]


@pytest.mark.parametrize(
    "labels",
    [
        {keys.RECLAIM_UNUSED_AFTER: "2h"},
        {keys.RECLAIM: "evict"},
        UNUSED_AFTER | {keys.RECLAIM: "Evict"},
        *(UNUSED_AFTER | {keys.RECLAIM_UNUSED_AFTER: text} for text in ("2", "2hours", "0s", "")),
    ],
)
def test_only_a_limit_that_can_be_read_and_the_word_evict_give_notice(labels):
    world = Hub(labels)
    world.occupy("notebook", 0)
    assert (world.after(100 * HOUR), world.with_notice()) == ([], [])


def test_with_preemption_off_nobody_gets_notice():
    world = Hub(preemption=False)
    world.occupy("notebook", 0)
    assert (world.after(100 * HOUR), world.with_notice()) == ([], [])


def test_a_pod_that_is_pulling_its_image_or_whose_gpus_are_not_known_is_never_unused():
    world = Hub(count=4)
    Campus.occupy(world, "pulling", 0)
    world.occupy("half-known", 1, 2)
    world.reports["n"].pop(2)
    world.report("n")
    assert (world.after(100 * HOUR), world.with_notice()) == ([], [])


@pytest.mark.parametrize(
    ("head", "worker", "has_notice"),
    [
        (owned_by_a("RayCluster", "ray"), owned_by_a("RayCluster", "ray"), False),
        (owned_by_a("Job", "a"), owned_by_a("Job", "b"), True),
        (owned_by("web"), owned_by("web"), True),
        (
            *(
                owned_by_a("Job", n) | {"labels": {"jobset.sigs.k8s.io/jobset-name": "s"}}
                for n in "ab"
            ),
            False,
        ),
    ],
)
def test_the_idle_head_of_a_job_is_not_unused_while_a_worker_is_busy(head, worker, has_notice):
    world = Hub()
    world.occupy("head", 0, metadata=head)
    world.occupy("worker", 1, metadata=worker)
    world.wait(3 * HOUR)
    world.use(1)
    world.after(1)
    assert world.with_notice() == ["head/unused"] * has_notice


def test_victims_go_in_the_order_unused_priority_overtime():
    world = Hub(UNUSED_AFTER | {keys.RECLAIM_AFTER: "3h"}, count=3)
    world.occupy("long", 0)
    world.occupy("low", 1, priority=-1, namespace="other")
    world.occupy("idle", 2)
    world.last_used[world.uuid(0)] = float("inf")
    world.after(3 * HOUR)
    world.wait(NOTICE)
    evicted = []
    for number in range(3):
        world.waits(f"job-{number}", gpus=1)
        evicted += world.after(1)
    assert evicted == ["idle", "low", "long"]
    assert "past its time limit" in world.last_told("long")


def test_a_deployment_that_has_lost_a_pod_reclaims_from_nobody_for_the_limit():
    world = Hub()
    world.occupy("web-1", 0, metadata=owned_by("web"))
    world.occupy("api-1", 1, metadata=owned_by("api"))
    world.after(2 * HOUR)
    world.wait(NOTICE)
    world.waits("api-2", gpus=1, namespace="team", metadata=owned_by("api"))
    assert world.after(1) == ["web-1"]  # the younger pod is its own
    world.finish("web-1")
    world.end("api-2")
    world.occupy("busy", 0, namespace="other")
    world.waits("web-2", gpus=1, namespace="team", metadata=owned_by("web"))
    assert [world.after(s) for s in (1, 2 * HOUR - 100, 100)] == [[], [], ["api-1"]]


@pytest.mark.parametrize(
    ("user_label", "named"), [((), {}), (("a", "b"), {"pod": "notebook", "user": "ada"})]
)
def test_the_metric_names_pod_and_user_only_with_user_labels(user_label, named):
    world = Hub(user_label=user_label)
    world.occupy("notebook", 0, annotations={"b": "ada"})
    world.after(2 * HOUR)
    ((sample,),) = (family.samples for family in world.reclaimer.collect())
    labels = {"namespace": "team", "reason": "unused"} | named
    assert (sample.labels, sample.value) == (labels, world.now + NOTICE)


def started(at, restarts=0, before=None):
    last = {"terminated": {"startedAt": timestamp(before)}} if before else {}
    state = {"running": {"startedAt": timestamp(at)}} if at else {"waiting": {}}
    return {"state": state, "lastState": last, "restartCount": restarts}


@pytest.mark.parametrize(
    ("containers", "since"),
    [
        ([started(200), started(300)], 300),
        ([started(200), started(None)], None),
        ([started(900, 1, before=200)], 200),
        ([started(None, 7, before=900)], 100),
        ([], None),
    ],
)
def test_a_pod_runs_since_its_last_container_first_started(containers, since):
    initialized = {"type": "Initialized", "status": "True", "lastTransitionTime": timestamp(100)}
    status = {"phase": "Running", "conditions": [initialized], "containerStatuses": containers}
    assert World().model_of(pod(gpus=1) | {"status": status}).running_since == since

"""The simulations of waiting, on workloads whose outcome is known."""

import pytest

from benchmarks.waiting import line, reclaim
from benchmarks.waiting.workload import GPUS, START, Job
from gpupin.model.formats.period import HOUR

NO_LINE, LINE, WITH_DEADLINES, EASY = line.POLICIES


@pytest.mark.parametrize(
    ("policy", "starts"), [(NO_LINE, False), (LINE, True), (WITH_DEADLINES, True), (EASY, True)]
)
def test_under_a_backlog_of_small_jobs_only_a_hold_starts_a_large_one(policy, starts):
    small = [
        Job(str(n), 1, START + n + 2 * (n >= GPUS), (2 + n % 7) * HOUR) for n in range(6 * GPUS)
    ]
    workload = sorted([*small, Job("large", 8, START + GPUS, HOUR)], key=lambda job: job.arrives)
    (hours,) = line.play(policy, workload, days=0.75).waits[8]
    assert (hours < 17) == starts  # the latest deadline is after 16


def test_reclaim_ends_fewer_notebooks_than_a_timer_and_only_for_a_job_that_then_starts():
    notebooks = [Job(f"notebook-{n}", 1, START, 100 * HOUR, "hub") for n in range(GPUS)]
    workload = [*notebooks, Job("job", 2, START + 6 * HOUR, 100 * HOUR)]
    without, ours, timer = (
        reclaim.Simulation(policy).play(workload, days=0.3)
        for policy in (reclaim.NONE, reclaim.RECLAIM, reclaim.TIMER)
    )
    assert without.wasted_gpu_hours == pytest.approx(2 * 1.2, abs=0.1)
    assert ours == reclaim.Outcome(evictions=2)
    assert timer.not_needed > GPUS / 2

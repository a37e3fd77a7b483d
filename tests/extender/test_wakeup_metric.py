"""A wake-up that no filter call follows is counted."""

import pytest

from scheduler_ext.wakeup.waiting import ANSWER_SECONDS, Waiting
from tests.builders import World, gpus


@pytest.mark.parametrize(
    ("then", "unanswered"),
    [("silence", 1), ("filter", 0), ("filter before our write returns", 0), ("deleted", 0)],
)
def test_an_unanswered_wakeup_is_counted_once(then, unanswered):
    world = World(gpus("n"))
    waiting, pod = Waiting(world.placement), world.pend("job", gpus=8)
    other = world.pod("other", gpus=1)
    waiting.refused(pod, ["n"], world.now)
    if then == "filter before our write returns":
        waiting.passed(other, world.now + 2)
    waiting.woken(world.now + 1)
    if then == "filter":
        waiting.refused(pod, ["n"], world.now + 2)
    if then == "deleted":
        world.end("job")
    for _ in range(2):
        world.wait(2 * ANSWER_SECONDS)
        waiting.wakeup_is_due(world.now)
    assert (waiting.wakeups, waiting.unanswered_wakeups) == (1, unanswered)

"""How long a watch waits before it connects again, on a simulated clock."""

import itertools
import json

import msgspec
import pytest

from gpupin.errors import ApiError
from gpupin.sources.kube import watch
from gpupin.sources.kube.client import Page
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.watch import MAX_BACKOFF_SECONDS, MIN_WATCH_SECONDS, Table, Watch


class Server:
    """Answers each watch by the next of `answers`, and keeps the time."""

    def __init__(self, answers):
        self.now, self.lists, self.asked_at = 0, 0, []
        self._answers = list(answers)
        self.watch = Watch(self, Table.of_dict("/api/v1/pods", Object, {}))

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def pages(self, path, query, timeout):
        self.lists += 1
        return [msgspec.convert({"metadata": {"resourceVersion": "1"}}, Page)]

    def stream(self, path, query, silence):
        self.asked_at.append(self.now)
        if len(self._answers) == 1:
            self.watch.stop()
        return self._answers.pop(0)()

    @property
    def gaps(self):
        return [later - earlier for earlier, later in itertools.pairwise(self.asked_at)]


def unreachable():
    raise ApiError(0, "connection refused")


def opens_and_breaks():
    yield b""
    raise ApiError(0, "connection reset")


def opens_and_says(code):
    return lambda: [
        json.dumps({"type": "ERROR", "object": {"message": "no", "code": code}}).encode() + b"\n"
    ]


@pytest.fixture
def play(monkeypatch):
    def run(answers):
        server = Server(answers)
        monkeypatch.setattr(watch, "time", server)
        monkeypatch.setattr(watch, "spawn", lambda work: work())
        server.watch.start()
        return server

    return run


def test_a_watch_that_a_proxy_keeps_cutting_resumes_at_once_but_does_not_spin(play):
    server = play([opens_and_breaks] * 20)
    assert (server.gaps, server.lists) == (pytest.approx([MIN_WATCH_SECONDS] * 19), 1)


@pytest.mark.parametrize("answer", [unreachable, opens_and_says(410), opens_and_says(429)])
def test_a_server_that_keeps_failing_is_left_in_peace(play, answer):
    assert MAX_BACKOFF_SECONDS / 2 <= play([answer] * 20).gaps[-1] <= MAX_BACKOFF_SECONDS


def test_an_outage_that_is_over_does_not_lengthen_the_next_pause(play):
    server = play([unreachable] * 10 + [opens_and_breaks] * 2)
    assert server.gaps[-1] == pytest.approx(MIN_WATCH_SECONDS)

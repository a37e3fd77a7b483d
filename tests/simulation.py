"""A simulated clock for tests in which several parties hear of each other late."""

import heapq
import itertools
import os
import random


def seeds(usual):
    """The seeds of a property test. GPUPIN_TEST_SEEDS=5000 searches further."""
    return range(int(os.environ.get("GPUPIN_TEST_SEEDS", usual)))


class Simulation:
    def __init__(self, seed):
        self.now, self.random = 1000.0, random.Random(seed)
        self.log = []
        self._events, self._order = [], itertools.count()

    def note(self, text):
        self.log.append(f"{self.now:8.2f} {text}")

    def story(self, lines=60):
        """What led up to a failure."""
        return "\n".join(self.log[-lines:])

    def at(self, when, action, *arguments):
        heapq.heappush(self._events, (when, next(self._order), action, arguments))

    def within(self, seconds, action, *arguments):
        self.at(self.now + self.random.uniform(0, seconds), action, *arguments)

    def every(self, shortest, longest, action):
        def again():
            action()
            self.at(self.now + self.random.uniform(shortest, longest), again)

        self.within(longest, again)

    def stream(self, longest_delay, receive):
        """A watch: each message is late by its own amount, but none overtakes another."""
        last_arrival = 0

        def send(*message):
            nonlocal last_arrival
            last_arrival = max(last_arrival, self.now + self.random.uniform(0, longest_delay))
            self.at(last_arrival, receive, *message)

        return send

    def run(self, seconds):
        """An event may call this too, in order to wait while all else goes on."""
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = max(self.now, until)

    def skip(self, seconds):
        """As if all stood still for that long. What was due meanwhile happens then, in order."""
        self.now += seconds
        due = sorted(self._events, key=lambda event: event[:2])
        self._events = [(max(self.now, each[0]), next(self._order), *each[2:]) for each in due]

    # As gpupin's `Clock`.

    def time(self):
        return self.now

    monotonic, sleep = time, run

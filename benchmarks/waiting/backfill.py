"""Slurm's EASY backfill, which is told every run time exactly."""

from benchmarks.waiting.workload import GPUS_PER_NODE, NODES, Job


class EasyBackfill:
    """The oldest job that does not fit gets the node where it starts soonest. Any other job may
    start that does not delay it."""

    def __init__(self) -> None:
        self._waiting: list[Job] = []
        self._ends: list[dict[Job, float]] = [{} for _ in range(NODES)]  # of each node's jobs
        self._free = [GPUS_PER_NODE] * NODES

    def add(self, job: Job) -> None:
        self._waiting.append(job)

    def end(self, job: Job, now: float) -> None:
        node = next(node for node, ends in enumerate(self._ends) if job in ends)
        del self._ends[node][job]
        self._free[node] += job.gpus

    def schedule(self, now: float) -> list[Job]:
        started, kept, starts_at, spare = [], None, 0.0, 0
        for job in list(self._waiting):
            ends_in_time = now + job.seconds <= starts_at
            may_use_kept = ends_in_time or job.gpus <= spare
            fitting = (n for n in range(NODES) if self._free[n] >= job.gpus)
            nodes = [node for node in fitting if node != kept or may_use_kept]
            if nodes:
                node = min(nodes, key=self._free.__getitem__)
                self._ends[node][job] = now + job.seconds
                self._free[node] -= job.gpus
                spare -= job.gpus if node == kept and not ends_in_time else 0
                self._waiting.remove(job)
                started.append(job)
            elif kept is None:
                starts_at, spare, kept = min(self._room_for(job, node) for node in range(NODES))
        return started

    def _room_for(self, job: Job, node: int) -> tuple[float, int, int]:
        """When the job fits on the node, how many GPUs it then leaves, and the node."""
        free, at = self._free[node], 0.0
        for other, ends in sorted(self._ends[node].items(), key=lambda item: item[1]):
            if free < job.gpus:
                free, at = free + other.gpus, ends
        return at, free - job.gpus, node

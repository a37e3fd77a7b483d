"""The policies that gpupin is compared with. Each is told which GPUs are in outside use."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import cache

from benchmarks.trace.data import Host, Job


class Policy:
    def __init__(self, hosts: Sequence[Host], workload: Sequence[Job]) -> None:
        pass

    def place(self, number: int, job: Job, hosts: Sequence[Host]) -> Host | None:
        """`hosts` have enough free CPU, memory and GPUs, and a model that will do."""
        raise NotImplementedError

    def end(self, number: int) -> None:
        pass


def most_allocated(job: Job, hosts: Sequence[Host]) -> Host:
    """By NodeResourcesFit's score over CPU, memory and GPUs, with kube-scheduler's rounding."""

    def score(host: Host) -> int:
        return (
            100 * (host.cpu - host.free_cpu + job.cpu) // host.cpu
            + 100 * (host.memory - host.free_memory + job.memory) // host.memory
            + 100 * (host.gpus - host.free_gpus + job.gpus) // host.gpus
        ) // 3

    return max(hosts, key=score)


class MostAllocated(Policy):
    def place(self, number: int, job: Job, hosts: Sequence[Host]) -> Host | None:
        return most_allocated(job, hosts)


class OnlyLargeJobs(MostAllocated):
    """Shows how many large jobs the nodes have room for, with no small job in their way."""

    def place(self, number: int, job: Job, hosts: Sequence[Host]) -> Host | None:
        return super().place(number, job, hosts) if job.is_large else None


class Fgd(Policy):
    """Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023), for whole GPUs.

    A node's fragmentation is the number of its free GPUs that a job drawn from the workload could
    not use, on average. A job goes to the node whose fragmentation it raises least.
    """

    def __init__(self, hosts: Sequence[Host], workload: Sequence[Job]) -> None:
        self._kinds = Counter(job._replace(memory=0) for job in workload)  # the paper has no memory
        self._cpu_steps = sorted({job.cpu for job in workload})
        self._unable = cache(self._count_unable)

    def place(self, number: int, job: Job, hosts: Sequence[Host]) -> Host | None:
        def growth(host: Host) -> int:
            model, cpu, gpus = host.model, host.free_cpu, host.free_gpus
            before = self._fragmentation(model, cpu, gpus)
            return self._fragmentation(model, cpu - job.cpu, gpus - job.gpus) - before

        return min(hosts, key=growth)

    def _fragmentation(self, model: str, cpu: int, gpus: int) -> int:
        return gpus * self._unable(model, bisect_right(self._cpu_steps, cpu), gpus)

    def _count_unable(self, model: str, cpu_step: int, gpus: int) -> int:
        """How many of the workload's jobs could not start on such a node."""
        cpu = self._cpu_steps[cpu_step - 1] if cpu_step else -1
        return sum(
            count
            for job, count in self._kinds.items()
            if job.cpu > cpu or job.gpus > gpus or not job.accepts(model)
        )

"""Alibaba's GPU trace of 2023 ("openb"), as its authors publish it."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpupin.errors import GpupinError

NODE_LIST = "openb_node_list_gpu_node.csv"
POD_LISTS = ("default", "gpuspec33", "multigpu50")
WHERE = "data/csv in github.com/hkust-adsl/kubernetes-scheduler-simulator"

T = TypeVar("T")


class Job(NamedTuple):
    cpu: int  # millicores
    memory: int  # MiB
    gpus: int
    models: tuple[str, ...] = ()  # those that will do; none for any

    @property
    def is_large(self) -> bool:
        return self.gpus == 8

    def accepts(self, model: str) -> bool:
        return not self.models or model in self.models


@dataclass(slots=True, eq=False)
class Host:
    """A node's allocatable, and what the running jobs leave of it."""

    name: str
    model: str
    cpu: int
    memory: int
    gpus: int
    outside_use: int = 0  # further GPUs, which no job may have
    free_cpu: int = 0
    free_memory: int = 0
    free_gpus: int = 0

    def __post_init__(self) -> None:
        self.free_cpu, self.free_memory, self.free_gpus = self.cpu, self.memory, self.gpus

    def add(self, job: Job, times: int = 1) -> None:
        self.free_cpu -= times * job.cpu
        self.free_memory -= times * job.memory
        self.free_gpus -= times * job.gpus


def read_hosts(folder: Path) -> list[Host]:
    def host(row: dict[str, str]) -> Host:
        cpu, memory, gpus = int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"])
        return Host(row["sn"], row["model"], cpu, memory, gpus)

    return _read(folder / NODE_LIST, host)


def read_jobs(folder: Path, pod_list: str) -> list[Job]:
    """The pods that ask for GPUs. One that asks for a part of a GPU has a `num_gpu` of 1."""

    def job(row: dict[str, str]) -> Job:
        models = tuple(sorted(set(filter(None, row.get("gpu_spec", "").split("|")))))
        return Job(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]), models)

    return [each for each in _read(folder / f"openb_pod_list_{pod_list}.csv", job) if each.gpus]


def read_run_times(folder: Path) -> list[int]:
    """In seconds, of the GPU pods that ran."""

    def seconds(row: dict[str, str]) -> int:
        has_run = row["scheduled_time"] and int(row["num_gpu"])
        return int(row["deletion_time"]) - int(row["scheduled_time"]) if has_run else 0

    return list(filter(None, _read(folder / "openb_pod_list_default.csv", seconds)))


def _read(path: Path, convert: Callable[[dict[str, str]], T]) -> list[T]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(map(convert, csv.DictReader(file, restval="")))
    except (OSError, KeyError, ValueError) as error:
        raise GpupinError(f"cannot read {path}: {error!r}. Get it from {WHERE}") from error

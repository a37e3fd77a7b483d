"""What NVIDIA's driver would know: the node's devices, their load and their faults.

It is kept in files, which nvml.c, cuda.c and the stand-in device plugin read.
"""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from gpupin.errors import GpupinError
from sandbox.hardware import Machine

LIBRARY = "libnvidia-ml.so.1"
DEVICES, MACHINE, FAULTS = "devices.tsv", "machine.json", "faults.log"
NVML_ERROR = "nvml-error"  # among the faults, which are otherwise UUIDs of cards


def compile_nvml(directory: Path) -> Path:
    """And the CUDA driver's library beside it."""
    if not shutil.which("cc"):
        raise GpupinError("the stand-in for NVML needs a C compiler; install gcc or clang")
    for source, library in (("nvml.c", LIBRARY), ("cuda.c", "libcuda.so.1")):
        flags = ("-shared", "-fPIC", "-Wall", "-o", directory / library)
        subprocess.run(["cc", *flags, Path(__file__).with_name(source)], check=True, timeout=120)
        (directory / library).chmod(0o755)
    return directory / LIBRARY


class Driver:
    def __init__(self, directory: Path, library: Path) -> None:
        self.directory, self._library = directory, library
        directory.mkdir()
        (directory / FAULTS).touch()

    def environment(self) -> dict[str, str]:
        """With these variables, a process loads the stand-in as its NVML."""
        search_path = f"{self._library.parent}:{os.environ['LD_LIBRARY_PATH']}"
        return {"LD_LIBRARY_PATH": search_path, "NVML_DEVICES": str(self.directory / DEVICES)}

    def environment_with_only(self, uuids: Collection[str], container: str) -> dict[str, str]:
        """A container that is given no device gets no library either."""
        rows = (self.directory / DEVICES).read_text().splitlines(keepends=True)
        if not (shown := [row for row in rows if row.partition("\t")[0] in uuids]):
            return {}
        self._replace(container, "".join(shown).encode())
        return self.environment() | {"NVML_DEVICES": str(self.directory / container)}

    def has_allocated(self, container: str) -> bool:
        return (self.directory / f"{container}.allocated").exists()

    def show(self, machine: Machine, percent_by_uuid: Mapping[str, float]) -> None:
        rows = ("\t".join(map(str, row)) + "\n" for row in _rows(machine, percent_by_uuid))
        self._replace(DEVICES, "".join(rows).encode())
        self._replace(MACHINE, msgspec.json.encode(machine))

    def raise_fault(self, fault: str) -> None:
        """It is an event: only a plugin that is listening now learns of it."""
        with (self.directory / FAULTS).open("a") as faults:
            faults.write(f"{fault}\n")

    def _replace(self, name: str, content: bytes) -> None:
        draft = self.directory / f"{name}.draft"
        draft.write_bytes(content)
        draft.replace(self.directory / name)


def _rows(machine: Machine, load: Mapping[str, float]) -> Iterator[tuple[object, ...]]:
    """The columns of `struct device` in nvml.c. A GPU's slices follow it."""
    for gpu in machine.gpus:
        state = round(load.get(gpu.uuid, 0)), gpu.health.uncorrectable_errors
        yield gpu.uuid, gpu.model, gpu.pci_address, gpu.mig_mode, 0, gpu.memory_mib, *state
        for part in gpu.slices:
            name, percent = f"{gpu.model} MIG {part.profile}", round(load.get(part.uuid, 0))
            yield part.uuid, name, "-", "slice", part.gpu_instance, part.memory_mib, percent, 0

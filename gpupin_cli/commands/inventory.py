"""`gpupin inventory`"""

from importlib.util import find_spec

import click

from gpupin.errors import GpupinError
from gpupin_cli import options, output

COLUMNS: output.Columns = {
    "INDEX": lambda row: row[0].index,
    "UUID": lambda row: (row[1] or row[0]).uuid,
    "MODEL": lambda row: f"MIG {row[1].profile}" if row[1] else row[0].model,
    "MEMORY": lambda row: output.gib((row[1] or row[0]).memory_mib),
    "PCI": lambda row: row[0].pci_address,
    "MIG": lambda row: None if row[1] else row[0].mig_mode,
}
WIDE: output.Columns = {
    "MIG-PROFILES": lambda row: None if row[1] else ",".join(p.name for p in row[0].mig_profiles)
}


def require_agent_extra(module: str, package: str) -> None:
    if find_spec(module) is None:
        raise GpupinError(f"this needs {package}; install gpupin with its extra: [agent]")


@click.command()
@options.output
def inventory(**flags: str | None) -> None:
    """Print what the agent would publish of this machine's GPUs."""
    require_agent_extra("pynvml", "nvidia-ml-py")
    from gpupin.model.cluster.health import faults, worst
    from node_agent import nvml
    from node_agent.publish import inventory_after, labels_for

    scan = nvml.scan()
    found = inventory_after(scan, None)
    health = {gpu.uuid: worst(faults([gpu.health])) for gpu in found.gpus}
    output.show(
        {"labels": labels_for(found.uuids()), "inventory": found},
        [(gpu, part) for gpu in found.gpus for part in (None, *gpu.slices)],
        {**COLUMNS, "HEALTH": lambda row: None if row[1] else health[row[0].uuid].summary},
        wide=WIDE,
        output=flags["output"],
        notes=scan.faults,
        when_empty="NVML shows no GPU on this machine.",
    )

"""`gpupin support-bundle`"""

import io
import os
import tarfile
import time
from pathlib import Path
from typing import Any

import click

from gpupin.errors import GpupinError
from gpupin_cli import options, output


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@options.option(
    "--node",
    multiple=True,
    help="Take the agent's and the relay's log from this node. Repeatable. "
    "By default, from the ten nodes where they are in most trouble.",
)
@options.combine(options.cluster, options.install_namespace)
@options.combine(options.admission_and_ledger, options.idle)
def support_bundle(file: Path | None, node: tuple[str, ...], **flags: Any) -> None:
    """Write what a bug report needs into one .tar.gz file.

    It holds no Secret and no token. It does hold names, and says which.
    """
    from gpupin_cli.bundle.contents import NAMES, Contents
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags | {"namespace": None}, in_full=True)
    for name in node:
        snapshot.require_node(name)
    folder = time.strftime("gpupin-support-%Y%m%d-%H%M%S", time.gmtime())
    file, contents = file or Path(f"{folder}.tar.gz"), Contents(snapshot, node)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in contents.files():
            member, data = tarfile.TarInfo(f"{folder}/{name}"), text.encode()
            member.size, member.mtime = len(data), int(time.time())
            archive.addfile(member, io.BytesIO(data))
    try:
        with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as out:
            out.write(packed.getbuffer())
    except OSError as error:
        raise GpupinError(f"cannot write {file}: {error.strerror}. Name another file") from error
    for each in contents.missing:
        output.note(f"not collected: {each}")
    click.echo(f"Wrote {file}. Read it before you share it.\n{NAMES}")

"""`gpupin certs`"""

from datetime import timedelta
from pathlib import Path

import click

from gpupin_cli import options


@click.command()
@options.option("--out", required=True, type=Path, metavar="DIRECTORY", help="Where to write.")
@options.option(
    "--host",
    multiple=True,
    default=[f"gpupin-extender.{options.DEFAULT_NAMESPACE}.svc"],
    help="A name or IP address at which the scheduler calls the extender. Repeatable.",
)
@options.option(
    "--days", type=click.IntRange(1, 3650), default=365, help="How long they are valid."
)
def certs(out: Path, host: tuple[str, ...], days: int) -> None:
    """Make the certificates for the extender's mutual TLS.

    The extender gets tls.crt, tls.key and ca.crt; the scheduler client.crt, client.key and ca.crt.
    """
    from certs.files import write_mutual_tls

    for path in write_mutual_tls(out, host, timedelta(days=days)):
        click.echo(path)

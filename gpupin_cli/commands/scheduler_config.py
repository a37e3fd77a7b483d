"""`gpupin scheduler-config`"""

import click

from gpupin.settings import Routing
from gpupin_cli import options, output


@click.command()
@options.option("--extender-url", default="http://127.0.0.1:8888", help="As the scheduler sees it.")
@options.option(
    "--routing",
    type=click.Choice([Routing.DEDICATED.value, Routing.DEFAULT_SCHEDULER.value]),
    default=Routing.DEDICATED.value,
    help="For a second scheduler named gpupin, or for the cluster's own.",
)
@options.option(
    "--tls-directory",
    default="/etc/kubernetes/gpupin",
    help="For an https URL: where the scheduler has the files from `gpupin certs`.",
)
@options.option("--install-namespace", default=options.DEFAULT_NAMESPACE, help="Holds the lease.")
def scheduler_config(
    extender_url: str, routing: str, tls_directory: str, install_namespace: str
) -> None:
    """Print a KubeSchedulerConfiguration that calls the extender."""
    from scheduler_ext.configuration import scheduler_configuration

    if not extender_url.startswith(("http://", "https://")):
        raise click.BadParameter(
            "it should start with http:// or https://", param_hint="--extender-url"
        )
    directory = tls_directory if extender_url.startswith("https://") else None
    configuration = scheduler_configuration(
        extender_url, Routing(routing), install_namespace, directory
    )
    output.print_document(configuration, "yaml")

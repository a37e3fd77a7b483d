"""Acting as one of the chart's service accounts."""


def try_as(cluster, component, *arguments, stdin=None):
    """Gives the error of a kubectl command, in a dry run with that component's own token."""
    kubeconfig = cluster.release.pods(component)[0].directory / "kubeconfig"
    flags = ("--kubeconfig", kubeconfig, "--dry-run=server")
    return cluster.kubectl(*arguments, *flags, stdin=stdin).stderr

"""Where `gpupin usage` gets its report, and the names in it.

The API server passes no credentials on to the dashboard, so that answers with aliases. The command
then puts in the names that its user may read. An admin can prove to be one, and gets them all.
"""

from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.formats.period import Period, timestamp
from gpupin.model.reports.usage import UsageAnswer, UsageReport, including, labels_for, renamed
from gpupin.settings import PrometheusSettings
from gpupin.sources.feed import NO_PROMETHEUS
from gpupin.sources.kube.aliases import readable_names
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.dashboard import Dashboard
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.pods import PODS, WirePod, pods_in
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.usage import read_usage
from gpupin_cli.installed import Installation, chooses_prometheus
from gpupin_cli.options import Flags, settings
from gpupin_cli.snapshot import PORT_FORWARD

TIMEOUT_SECONDS = 300  # a month of a large cluster takes Prometheus a while


def read_report(flags: Flags, period: Period, by: str) -> tuple[UsageReport, bool]:
    """From the Prometheus that the user names, or else through the installed dashboard.
    Also says whether the report has all names."""
    kube = Kube(flags["kubeconfig"], flags["context"])
    installation = Installation(kube, flags["install_namespace"])
    prometheus = settings(PrometheusSettings, installation.with_installed_defaults(flags))
    if not prometheus.prometheus_url:
        raise GpupinError(NO_PROMETHEUS)
    advice = ""
    if installation.dashboard and not chooses_prometheus(flags):
        try:
            answer = _ask(installation.dashboard, period, by)
        except GpupinError as error:
            advice = f"{PORT_FORWARD} ({error})"
        else:
            namespace = flags["namespace"] or kube.namespace
            return _with_names(answer, kube, namespace, installation), answer.has_names
    try:
        return read_usage(Dcgm(prometheus.prometheus_url, prometheus), period, by), True
    except PrometheusError as error:
        raise GpupinError(f"{error}{advice}") from error


def _ask(dashboard: Dashboard, period: Period, by: str) -> UsageAnswer:
    by = including(by, "namespace") if "user" in labels_for(by) else by
    query = {"since": timestamp(period.since), "until": timestamp(period.until), "by": by}
    return dashboard.get("/internal/usage", UsageAnswer, query, TIMEOUT_SECONDS, as_admin=True)


def _with_names(
    answer: UsageAnswer, kube: Kube, namespace: str, installation: Installation
) -> UsageReport:
    if answer.report is None:
        raise GpupinError(answer.problem)
    labels = labels_for(answer.report.by)
    if answer.has_names or "namespace" not in labels:
        return answer.report
    users = _users_by_pod(kube, namespace, installation) if "user" in labels else {}
    names = readable_names(kube, namespace)
    return renamed(answer.report, names.get, lambda alias, uid: users.get(uid))


def _users_by_pod(kube: Kube, namespace: str, installation: Installation) -> dict[str, str | None]:
    users: dict[str, str | None] = {}

    def put(pod: WirePod) -> None:
        users[pod.key] = pod.user(installation.user_labels)

    any(
        Table(path, WirePod, put, users.pop, list).try_load(kube)
        for path in (PODS, pods_in(namespace))
    )
    return users

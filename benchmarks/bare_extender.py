"""The ceiling for any extender that keeps count of pods and binds them: one that decides nothing.

It runs on gpupin's own server, API client and service account, passes the first node that it is
offered, and writes a Binding that meets the same admission policies. It reads the pod watch and
Prometheus' readings, and discards both.
"""

import json
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from gpupin.serving import Service, serve

if TYPE_CHECKING:
    from sandbox.cluster import Sandbox
    from sandbox.processes import Process

SCHEDULER_NAME = "bare-extender"


def start(sandbox: "Sandbox", stack: ExitStack) -> list["Process"]:
    """A scheduler with the chart's configuration, and this extender."""
    from benchmarks import fleet
    from gpupin.settings import Routing
    from sandbox.processes import Process, fetch, free_port
    from sandbox.release import merged
    from scheduler_ext.configuration import scheduler_configuration

    plane, address = sandbox.plane, f"127.0.0.1:{free_port()}"
    kubeconfig = sandbox.release.pods("scheduler")[0].directory / "kubeconfig"
    configuration = merged(
        scheduler_configuration(f"http://{address}", Routing.DEDICATED, "") | fleet.UNTHROTTLED,
        {"clientConnection": {"kubeconfig": str(kubeconfig)}},
    )
    configuration["leaderElection"] = {"leaderElect": False}
    configuration["profiles"][0]["schedulerName"] = SCHEDULER_NAME
    (plane.directory / "bare.json").write_text(json.dumps(configuration))
    sources = (kubeconfig, sandbox.prometheus.url)
    commands = {
        "scheduler": [plane.programs / "kube-scheduler", "--config=bare.json", "--secure-port=0"],
        "extender": [sys.executable, "-m", __name__, address, *sources],
    }
    processes = []
    for name, command in commands.items():
        processes.append(Process(command, plane.directory / f"bare-{name}.log", fleet.MODULE_PATH))
        stack.callback(processes[-1].stop)
    processes[-1].wait_until("the bare extender", lambda: fetch(f"http://{address}/readyz"))
    return processes


def build() -> Service:
    from flask import Response
    from prometheus_client import CollectorRegistry

    from gpupin.background import repeat
    from gpupin.model.formats import keys, stored_assignment
    from gpupin.settings import LedgerSettings, PrometheusSettings
    from gpupin.sources.feed import MIN_POLLS_UNTIL_STALE
    from gpupin.sources.kube.client import Kube
    from gpupin.sources.kube.meta import NamespacedObject
    from gpupin.sources.kube.watch import Table, Watch
    from gpupin.sources.objects.pods import PODS, pods_in
    from gpupin.sources.prometheus.dcgm import Dcgm
    from gpupin.web import base_app, json_response, read_body
    from scheduler_ext.bind.term import TERM_ANNOTATION
    from scheduler_ext.protocol import BindArgs, FilterArgs

    app, kube = base_app(__name__, CollectorRegistry(), lambda: None), Kube(sys.argv[2])
    Watch(kube, Table(PODS, NamespacedObject, id, id, list)).start()
    dcgm, stale = Dcgm(sys.argv[3], PrometheusSettings()), LedgerSettings().stale_seconds
    repeat(lambda: list(dcgm.readings(stale)), stale / MIN_POLLS_UNTIL_STALE)
    uuid = "GPU-00000000-0000-0000-0000-000000000000"
    main = stored_assignment.AssignedContainer(
        name="main", resource=keys.GPU_RESOURCE, devices=(uuid,)
    )
    annotations = {
        stored_assignment.ANNOTATION: stored_assignment.StoredAssignment(
            containers=(main,)
        ).encode(),
        TERM_ANNOTATION: str(2**62),  # later than any of the real extender's
    }

    @app.post("/filter")
    def filter() -> Response:
        return json_response({"NodeNames": read_body(FilterArgs, "ExtenderArgs").names()[:1]})

    @app.post("/bind")
    def bind() -> Response:
        args = read_body(BindArgs, "ExtenderBindingArgs")
        metadata = {"name": args.pod_name, "uid": args.pod_uid, "annotations": annotations}
        path = f"{pods_in(args.pod_namespace)}/{args.pod_name}/binding"
        kube.create(path, {"metadata": metadata, "target": {"name": args.node}})
        return json_response({"Error": ""})

    return Service(app)


if __name__ == "__main__":
    serve(build, sys.argv[1])

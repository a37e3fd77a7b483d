"""The baseline: a Flask webhook that allows everything, on the same server as gpupin's.

Under /canned it adds a fixed patch like gpupin's, which shows what the patch alone costs.
"""

import base64
import json
import sys

from gpupin.serving import Service, serve


def canned_patch() -> dict[str, str]:
    import msgspec

    from benchmarks import fleet
    from gpupin.settings import AdmissionSettings
    from gpupin.sources.objects.nodes import WireNode
    from sandbox.pods import pod
    from webhook.admission import Namespace
    from webhook.decide import decide
    from webhook.nearest import DeviceIndex

    (machine,) = fleet.machines(1)
    devices = DeviceIndex([msgspec.convert(fleet.labelled_node(machine), WireNode).to_model()])
    manifest = pod(pin=machine.uuids[0], tolerations=[{"key": "as the API server adds one"}])
    patch = decide(manifest, Namespace("bench"), devices, AdmissionSettings()).patch
    return {
        "patchType": "JSONPatch",
        "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
    }


def build() -> Service:
    from flask import Flask, request

    from certs.files import FileCertificates

    app, extras = Flask(__name__), {"canned/mutate": canned_patch()}

    @app.post("/<path:route>")
    def allow(route: str) -> dict[str, object]:
        uid = request.get_json()["request"]["uid"]
        response = {"uid": uid, "allowed": True, **extras.get(route, {})}
        return {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": response,
        }

    return Service(app, FileCertificates(*sys.argv[2:4]).start())


if __name__ == "__main__":
    serve(build, sys.argv[1], tls=True)

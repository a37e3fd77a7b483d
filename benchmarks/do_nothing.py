"""The baseline: a Flask webhook that allows everything, on the same server as gpupin's."""

import sys

from gpupin.serving import Service, serve


def build() -> Service:
    from flask import Flask, request

    from certs.files import FileCertificates

    app = Flask(__name__)

    @app.post("/<route>")
    def allow(route: str) -> dict[str, object]:
        response = {"uid": request.get_json()["request"]["uid"], "allowed": True}
        return {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": response,
        }

    return Service(app, FileCertificates(*sys.argv[2:4]).start())


if __name__ == "__main__":
    serve(build, sys.argv[1], tls=True)

"""Whose pod names a viewer may see: Kubernetes decides, from the viewer's bearer token."""

import hashlib
import time
from collections.abc import Callable
from functools import cache

from werkzeug.exceptions import Unauthorized

from gpupin.sources.kube import Json, Kube

MaySee = Callable[[str], bool]

REMEMBER_SECONDS = 30  # also how long a revoked right lingers
MAX_VIEWERS = 1000


class Access:
    def __init__(self, kube: Kube, *, public_names: bool) -> None:
        self._kube, self._public_names = kube, public_names
        self._viewers: dict[bytes, tuple[float, MaySee]] = {}

    def of(self, token: str | None) -> MaySee:
        if self._public_names or not token:
            return lambda namespace: self._public_names
        now, digest = time.monotonic(), hashlib.sha256(token.encode()).digest()
        recent = list(self._viewers.items())[-MAX_VIEWERS:]
        self._viewers = {key: seen for key, seen in recent if now - seen[0] < REMEMBER_SECONDS}
        viewer = self._viewers.get(digest) or (now, self._rights(self._user(token)))
        self._viewers[digest] = viewer
        return viewer[1]

    def _user(self, token: str) -> Json:
        path = "/apis/authentication.k8s.io/v1/tokenreviews"
        status = self._kube.create(path, {"spec": {"token": token}})["status"]
        if not status.get("authenticated"):
            raise Unauthorized("Kubernetes does not accept this token; it may have expired")
        user: Json = status["user"]
        return user

    def _rights(self, user: Json) -> MaySee:
        subject: Json = {key: user[key] for key in ("uid", "groups", "extra") if key in user}

        @cache
        def may_list_pods(namespace: str) -> bool:
            attributes = {"verb": "list", "resource": "pods", "namespace": namespace}
            spec = {"user": user["username"], "resourceAttributes": attributes, **subject}
            path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            return bool(self._kube.create(path, {"spec": spec})["status"].get("allowed"))

        return lambda namespace: may_list_pods("") or may_list_pods(namespace)

"""The real dashboard on loopback, over a ledger that a test fills by hand."""

import threading
import time

from msgspec.structs import replace
from werkzeug.serving import make_server

from dashboard.access import Access
from dashboard.app import create_app
from dashboard.sharing import Answers
from dashboard.state import DashboardState
from gpupin.errors import ApiError
from gpupin.model.cluster.devices import series_key
from gpupin.model.cluster.readings import Average, Reading
from gpupin.settings import AdmissionSettings, IdleSettings, Injection, PrometheusSettings
from gpupin.sources.feed import Telemetry
from tests.builders import World

TOKENS = {"ada-token": ("ada", "vision"), "admin-token": ("admin", "")}  # user, and namespace


class Reviews:
    """The API server's two reviews. tests/e2e asks the real one."""

    def __init__(self):
        self.is_down, self.asked = False, []

    def create(self, path, body, timeout):
        if self.is_down:
            raise ApiError(0, "[Errno 111] Connection refused")
        self.asked.append(spec := body["spec"])
        if "token" not in spec:
            asked = (spec["user"], spec["resourceAttributes"]["namespace"])
            return {"status": {"allowed": asked in TOKENS.values()}}
        if spec["token"] not in TOKENS:
            return {"status": {}}
        return {"status": {"authenticated": True, "user": {"username": TOKENS[spec["token"]][0]}}}


class StillFeed:
    """In place of the watches."""

    def __init__(self, ledger, api):
        self.ledger, self._api = ledger, api
        self.telemetry = Telemetry(ledger, PrometheusSettings())
        self.telemetry.problem = None

    def problem(self):
        return "[Errno 111] Connection refused" if self._api.is_down else None

    def is_behind(self):
        return self._api.is_down

    def loading(self):
        return None

    def unreadable(self):
        return []


class Site:
    def __init__(self, *, public_names=False, reuse=0):
        """By default no answer is used again, so that a test sees its changes at once."""
        self.world, self.api = World(), Reviews()
        self.world.now = time.time() - 6 * 3600
        feed = StillFeed(self.world.ledger, self.api)
        admission = AdmissionSettings(injection=Injection.DRA)
        self.state = DashboardState(self.api, feed, self.world.cluster, IdleSettings(), admission)
        self.state.answers = Answers(reuse)
        self.access = Access(self.api, public_names=public_names)
        self.app = create_app(self.state, self.access)
        self.app.before_request(self.state.note_times)
        self.impostor = None  # a WSGI application that answers the API in the dashboard's place
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, environ, start_response):
        is_api = environ["PATH_INFO"].startswith("/api/")
        return ((is_api and self.impostor) or self.app)(environ, start_response)

    def run(self, ref, node, **fields):
        namespace, name = ref.split("/")
        self.world.run(name, node, namespace=namespace, **fields)

    def pend(self, ref, minutes, **fields):
        namespace, name = ref.split("/")
        waiting = self.world.pend(name, namespace=namespace, **fields)
        self.world.ledger.put_pod(replace(waiting, created_at=time.time() - 60 * minutes))

    def read(self, node, loads=()):
        """`loads` has (percent, pod) by the device's position. It is also the average."""
        readings, now = {}, time.time()
        for position, (gpu, part) in enumerate(self.world.machines[node].devices):
            percent, pod = dict(loads).get(position, (None, None))
            memory = 5 if percent is None else (part or gpu).memory_mib * 0.9
            series = series_key(gpu.uuid, part and part.gpu_instance)
            readings[series] = Reading(
                gpu.uuid,
                part and part.gpu_instance,
                now,
                memory,
                percent or 0,
                pods=(pod,) if pod else (),
                profile=part and part.profile,
            )
            self.state.waste.averages[series] = Average(percent or 0, 0 if percent is None else 90)
        self.world.ledger.observe(node, readings, now)

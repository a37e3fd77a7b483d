"""What readers cost the dashboard and the API server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from dashboard import reports
from dashboard.access import MAX_REVIEWS, NO_RIGHTS
from dashboard.sharing import Answers
from gpupin.explain.waiting import waiting_rows
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.jobs import gpu_pods, job_rows
from gpupin.model.reports.view import View
from tests.builders import gpus
from tests.page import scenes
from tests.page.site import TOKENS, Site


def get(site, route, token=None, **query):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return site.app.test_client().get(f"/api/v1/{route}", headers=headers, query_string=query).json


def test_readers_who_come_while_an_answer_is_worked_out_share_it():
    answers, runs, all_there = Answers(reuse=1e9), [], threading.Barrier(20)

    def read(_):
        all_there.wait()
        return answers.get("report", lambda: runs.append(object()) or runs[-1])

    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(read, range(20))) == set(runs)
    assert len(runs) == 1


@pytest.mark.parametrize("visible", [set(), {"vision"}, {"speech"}, {"vision", "speech"}])
def test_shared_rows_are_what_each_reader_would_have_got_alone(visible):
    with Site() as site:
        scenes.lab(site)
    ledger, cluster = site.world.ledger, site.world.cluster
    alone, anyone = View(ledger, 2e9, may_see=visible.__contains__), View(ledger, 2e9)
    for shared, rows in (
        (reports.gpus(anyone), gpu_rows(alone)),
        (reports.jobs(anyone), job_rows(alone, gpu_pods(alone))),
        (reports.waiting(anyone, cluster), waiting_rows(alone, cluster)),
    ):
        found = msgspec.json.decode(shared.for_reader(visible.__contains__, sees_all=False))
        wanted = msgspec.json.decode(msgspec.json.encode(list(rows)))
        assert sorted(map(repr, found)) == sorted(map(repr, wanted))


def test_a_shared_answer_never_shows_one_readers_names_to_another():
    with Site(reuse=1e9) as site:
        scenes.lab(site)
        for route in ("gpus", "jobs", "waiting", "usage"):
            seen = [str(get(site, route, token)) for token in ("admin-token", "ada-token", None)]
            assert ["speech" in each for each in seen] == [True, False, False]
            assert ["vision" in each for each in seen] == [True, True, False]


@pytest.fixture
def many_namespaces():
    with Site() as site:
        site.world.add(gpus("n", 1, replicas=200))
        for namespace in ("vision", *(f"team-{number}" for number in range(3 * MAX_REVIEWS))):
            site.run(f"{namespace}/of-{namespace}", "n", gpus=1)
        yield site


def names(site, **query):
    return [job["name"] for job in get(site, "jobs", "ada-token", **query)["jobs"] if job["name"]]


def test_among_many_namespaces_only_those_with_the_readers_role_binding_are_reviewed(
    many_namespaces,
):
    site, table = many_namespaces, many_namespaces.access.bindings.table()
    for namespace in ("vision", "team-1"):
        metadata = {"uid": namespace, "namespace": namespace}
        table.update(msgspec.json.encode({"metadata": metadata, "subjects": [{"name": "ada"}]}))
    assert names(site) == names(site) == ["of-vision"]
    reviewed = [each["resourceAttributes"]["namespace"] for each in site.api.asked[1:]]
    assert reviewed == ["", "vision", "team-1"]


def test_a_right_that_comes_from_elsewhere_is_found_once_the_reader_names_it(many_namespaces):
    assert names(many_namespaces) == []
    assert "search for your NAMESPACE/" in get(many_namespaces, "status", "ada-token")["notes"][0]
    assert names(many_namespaces, namespace="vision") == ["of-vision"]


def test_a_token_with_no_rights_is_told_so_and_a_wrong_one_is_reviewed_once(monkeypatch):
    monkeypatch.setitem(TOKENS, "idle-token", ("nobody", "elsewhere"))
    with Site() as site:
        scenes.lab(site)
        assert get(site, "status", "idle-token")["notes"] == [NO_RIGHTS]
        site.api.asked.clear()
        assert all("does not accept" in get(site, "jobs", "wrong")["error"] for _ in range(3))
        assert len(site.api.asked) == 1

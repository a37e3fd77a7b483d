"""The installed dashboard, on the real API server. tests/page has the page's details."""

import pytest
import yaml

from gpupin.model.formats import keys, uuids
from sandbox.kubelets import USE_ANNOTATION
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.browser import chromium
from tests.builders import GPU
from tests.commands.canned import workload
from tests.e2e.cluster import A, B, http
from tests.e2e.quotas import set_quota


@pytest.fixture
def url(cluster):
    return f"http://{cluster.release.service('dashboard')}"


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path) as running:
        yield running


def test_the_routes_give_what_the_commands_print(cluster, url):
    cluster.busy(A.uuids[:1] + B.uuids[:2])

    def agreed():
        report = http("GET", f"{url}/api/v1/availability").json()
        is_settled = report["resources"][GPU]["total"] == 5
        return is_settled and report == cluster.report("free") and report["resources"][GPU]

    assert wait_for("both to agree", agreed)["largest"] == 3
    devices = http("GET", f"{url}/api/v1/gpus").json()["gpus"]
    green = [row["uuid"] for row in devices if row["status"] == "free" and "A100" in row["model"]]
    listed = cluster.report("gpus", "--free", "--model", "a100")["gpus"]
    assert [row["uuid"] for row in listed] == green == A.uuids[1:] + B.uuids[2:]
    short = ",".join(map(uuids.short, B.uuids))
    assert cluster.report("free", "--one-of", short)["resources"][GPU]["total"] == 2


def test_a_pods_name_shows_only_to_a_token_that_may_list_it(cluster, url, team, new_namespace):
    other = new_namespace()
    for namespace, name, uuid in ((team, "mine", A.uuids[0]), (other, "secret", B.uuids[0])):
        namespace.create(pod(name, pin=uuid))
        namespace.wait_until_running(name)

    def names(token, base=url):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        routes = ("availability", "nodes", "gpus", "jobs", "waiting", "queues", "usage", "status")
        pages = "".join(
            http("GET", f"{base}/api/v1/{route}", headers=headers).text for route in routes
        )
        return [name for name in ("mine", "secret", other.name) if name in pages]

    everything = ["mine", "secret", other.name]
    wait_for("an admin to see both", lambda: names(cluster.sandbox.plane.token) == everything)
    assert names(None) == []
    assert names(cluster.user_of(team)[0]) == ["mine"]
    assert (
        http("GET", f"{url}/api/v1/jobs", headers={"Authorization": "Bearer no"}).status_code == 401
    )
    assert http("POST", f"{url}/api/v1/jobs").status_code == 405
    public = cluster.serve("dashboard", "--public-names")
    wait_for("everyone to see both", lambda: names(None, public) == everything)


def test_the_page(cluster, url, browser, team, new_namespace):
    team.create(pod("notebook", pin=A.uuids[0], annotations={USE_ANNOTATION: "3"}))
    team.wait_until_running("notebook")
    team.create(pod("nowhere", gpus=1, nodeSelector={"pool": "absent"}))
    browser.open(f"{url}/?view=waste")
    browser.wait_for(f"name hidden {A.name}", "main")

    browser.sign_in(cluster.user_of(team)[0])
    browser.wait_for(f"{team.name}/notebook", "main")
    assert "Signed in as system:serviceaccount:" in browser.text("#viewer")
    browser.go("?view=waiting")
    browser.wait_for("matches its nodeSelector pool=absent; none has that label", "main")
    (explained,) = cluster.report("explain", "-n", team.name, "nowhere")["pods"]
    assert explained["summary"] in browser.text("main")
    assert "Kueue is not installed" in browser.text("main")

    # Pods that are copied from the page start as they are.
    for view, button in ("start", ".copy"), (f"nodes&q={A.uuids[1]}", ".marked .copy + .copy"):
        browser.go(f"?view={view}")
        text = browser.run("return document.querySelector(arguments[0]).dataset.text", button)
        assert cluster.kubectl("-n", team.name, "apply", "-f-", stdin=text).stderr == ""
        team.wait_until_running(yaml.safe_load(text)["metadata"]["name"])

    set_quota(cluster, team, {f"requests.{GPU}": 1})
    job = workload("Job", pod(gpus=2, restartPolicy="Never")) | {"apiVersion": "batch/v1"}
    job["metadata"]["namespace"] = team.name
    cluster.apply(job)
    browser.go("?view=waiting")
    browser.wait_for("Its next pod is refused: exceeded quota: gpus", "main")
    (explained,) = cluster.report("explain", "-n", team.name, "job/web")["pods"]
    assert explained["summary"] in browser.text("main")

    unchecked = new_namespace({keys.MODE: "off"})
    unchecked.create(pod("stray", pin=A.uuids[2], nodeName=B.name))
    browser.wait_for(f"{A.uuids[2]} is pinned, but gpu-b", "#alerts")  # it refreshes by itself
    loaded = browser.run("return performance.getEntriesByType('resource').map((e) => e.name)")
    assert all(address.startswith(url) for address in loaded)
    assert browser.errors() == []

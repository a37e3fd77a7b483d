import json
import logging
import subprocess
import sys

import pytest

from gpupin.logs import Changes, Condition, about
from gpupin_cli.commands.serve import serve
from tests.rendering import render

PROGRAM = """
import logging, sys
from gpupin import logs
logs.start(*sys.argv[1:])
log = logging.getLogger("webhook.logs")
log.debug("detail")
log.info("refused %s", "a\\nINFO forged \\x1b[2J", extra=logs.about("team/a", "gpu-1", ["GPU-1"]))
logging.getLogger("urllib3").debug("Authorization: Bearer x")
"""


def lines(level, form):
    command = [sys.executable, "-c", PROGRAM, level, form]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr.splitlines()


def test_a_users_text_stays_on_its_line():
    (line,) = lines("info", "text")
    assert line.endswith(r" INFO refused a\nINFO forged \x1b[2J")


def test_json_has_fields_to_search_by_and_debug_leaves_the_libraries_out():
    detail, refusal = map(json.loads, lines("debug", "json"))
    assert (detail["level"], detail.keys()) == ("debug", {"time", "level", "message"})
    assert (refusal["pod"], refusal["node"], refusal["devices"]) == ("team/a", "gpu-1", ["GPU-1"])
    assert lines("warning", "json") == []


@pytest.mark.parametrize("name", serve.commands)
def test_every_service_takes_the_variables_that_the_chart_sets(name):
    variables = {each.envvar for each in serve.commands[name].params}
    assert {"GPUPIN_LOG_LEVEL", "GPUPIN_LOG_FORMAT"} <= variables


def test_the_chart_sets_them():
    data = render(values={"log": {"level": "debug", "format": "json"}})["ConfigMap", "gpupin"][
        "data"
    ]
    assert (data["GPUPIN_LOG_LEVEL"], data["GPUPIN_LOG_FORMAT"]) == ("debug", "json")


def test_a_condition_is_logged_when_it_begins_changes_and_ends_and_only_by_the_leader(caplog):
    caplog.set_level(logging.INFO)
    leads = [False, True, True, True, True, True]
    changes = Changes(logging.getLogger("gpupin"), lambda: leads.pop(0))
    for state in ("degraded", "degraded", "sick", "sick", None, None):
        changes.update({"gpu": Condition(state, "healthy", about())} if state else {})
    assert caplog.messages == ["sick", "healthy"]

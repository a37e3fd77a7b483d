"""The demo and the benchmarks, as a newcomer runs them."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox import story
from sandbox.processes import fetch, wait_for
from sandbox.programs import programs
from tests.builders import ROOT


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def processes_under(directory):
    """All that a sandbox starts inherits TMPDIR."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={directory}".encode() in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_bytes())
        except OSError:
            continue
    return found


@pytest.fixture
def scratch(tmp_path):
    directory = tmp_path / "tmp"
    directory.mkdir()
    yield directory
    assert wait_for("every process to end", lambda: not processes_under(directory), 10)


def start_demo(scratch, until):
    gpupin = Path(sys.executable).with_name("gpupin")
    env = os.environ | {"TMPDIR": str(scratch)}
    demo = subprocess.Popen(
        [gpupin, "demo", "--keep"], stdout=subprocess.PIPE, text=True, env=env, cwd=scratch
    )
    transcript = ""
    for line in demo.stdout:
        transcript += line
        if until in line:
            break
    return demo, transcript


def test_it_tells_the_story_stays_up_for_the_examples_and_stops_at_ctrl_c(tmp_path, scratch):
    demo, transcript = start_demo(scratch, until="gpupin jobs")
    with demo:
        try:
            for outcome in (
                "first runs on gpu-2",
                "Did you",
                "second runs on gpu-2",
                "pair runs on gpu-2",
                "2 run on gpu-2",
                "4 wait",
                "4 run on gpu-1",
                "pinned runs on gpu-4",
                "any-3 runs on gpu-4",
                f"small runs on gpu-5, with {story.FIVE.uuids[3]} (NVIDIA L4)",
                "train runs on gpu-5",
                "has left its GPUs unused for 4s",
                "big runs on gpu-4",
            ):
                assert outcome in transcript
            on_the_shared_node = re.findall(
                r"(?:pinned|any-\d) runs on gpu-4, with (\S+)", transcript
            )
            assert sorted(on_the_shared_node) == sorted(story.FOUR.uuids)
            kubectl = (
                programs() / "kubectl",
                "--kubeconfig",
                re.search(r"KUBECONFIG=(\S+)", transcript)[1],
            )
            kubectl += ("--cache-dir", tmp_path / "cache")
            run(*kubectl, "apply", "-f", re.search(r"apply -f (\S+)", transcript)[1])
            wait_for(
                "the examples to run", lambda: run(*kubectl, "get", "pods").count("Running") == 6
            )
            assert "<title>gpupin" in fetch(re.search(r"Dashboard: (\S+)", transcript)[1])
        finally:
            demo.send_signal(signal.SIGINT)
    assert (demo.returncode, list(scratch.iterdir())) == (0, [])


def test_even_sigkill_leaves_no_process(scratch):
    demo, _ = start_demo(scratch, until="Installing")
    with demo:
        assert any(b"kube-apiserver" in command for command in processes_under(scratch))
        demo.kill()


def test_where_the_programs_cannot_be_had_it_says_why(tmp_path):
    (tmp_path / "file").touch()
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "file")}
    result = subprocess.run(
        [sys.executable, "-m", "gpupin_cli", "demo"], capture_output=True, text=True, env=env
    )
    assert (result.returncode, "cannot install the sandbox's programs" in result.stderr) == (
        1,
        True,
    )


@pytest.mark.slow
def test_the_benchmarks_run_at_a_tiny_size(tmp_path, scratch):
    # tests/kubelet runs relay.
    parts = (
        "scheduling",
        "reservations",
        "admission",
        "scale",
        "queue",
        "readers",
        "placement",
        "preemption",
        "churn",
    )
    flags = (*parts, "--tiny", "--runs=1", f"--chart={tmp_path / 'chart.svg'}")
    output = run(
        sys.executable,
        "-m",
        "benchmarks",
        *flags,
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)},
    )
    assert len(re.findall(r"^\| .* to [\d.,]+\) \|", output, re.MULTILINE)) == 37
    assert "| gpupin: a pin | 2 | 2 | 0 | 0 |" in output
    assert "devices booked twice: 0" in output
    assert "MostAllocated" in (tmp_path / "chart.svg").read_text()

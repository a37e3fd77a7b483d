import json

import pytest
import yaml

from gpupin.errors import GpupinError
from gpupin.sources.objects.manifests import MAX_BYTES, read_manifests
from sandbox.pods import pod

PODS = [pod("a", gpus=1), pod("b")]
YAML = yaml.safe_dump_all(PODS)
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    "data",
    [
        YAML.encode(),
        f"# a comment\n---\n---\n{YAML}---\n".encode(),
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        f"# r\xe9sum\xe9\n{YAML}".encode("cp1252"),
        b"---\n".join(yaml.safe_dump(each).encode("utf-8-sig") for each in PODS),
        json.dumps({"kind": "List", "items": PODS}, indent="\t").encode(),
        json.dumps({"kind": "PodList", "items": [each | {"kind": None} for each in PODS]}).encode(),
        json.dumps(PODS).encode(),
        "\n".join(map(json.dumps, PODS)).encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    assert read_manifests(data, "f") == PODS


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"kind: Pod\n  bad: [", "at line 2"),
        (b'{"kind": "Pod", "spec": {"priority": NaN}}', "no number such as nan"),
        (b"kind: Pod\nspec: {priority: .inf}", "no number such as inf"),
        (b"just some notes", "no `kind`"),
        (b"\x00\x01\x02", "not valid YAML or JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"a: &a [*a]", "expands to over"),
        (BOMB.encode(), "expands to over"),
        (b" " * (MAX_BYTES + 1), "over the limit of 16 MiB"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_a_clear_error(data, words):
    with pytest.raises(GpupinError, match=words):
        read_manifests(data, "f")


def test_a_whole_number_with_a_point_is_a_whole_number():
    (found,) = read_manifests(b"kind: Pod\nspec: {priority: 10.0, overhead: {cpu: 0.5}}", "f")
    assert json.dumps(found["spec"]) == '{"priority": 10, "overhead": {"cpu": 0.5}}'

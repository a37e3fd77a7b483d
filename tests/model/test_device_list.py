import pytest

from gpupin.model.formats.device_list import Kind, parse

A = "GPU-7dfa7b70-34fb-bcce-e2df-130ebb7fd047"
B = "MIG-56c30729-347f-5dd6-8da0-c3cc59e969e0"


@pytest.mark.parametrize(
    "text",
    [f" {A} , {B}", f"{A},{B},\n", f"{A.upper()},{B.lower()}", f"{A},{B},{A}", f"{A},,{B}\r\n"],
)
def test_untidy_lists_read_like_the_clean_one(text):
    selection = parse(text)
    assert (selection.kind, selection.uuids, selection.text) == (Kind.PINS, (A, B), f"{A},{B}")


def test_a_cdi_name_is_a_pin_and_keeps_its_kind():
    selection = parse(f"runtime.nvidia.com/gpu={A.lower()}")
    assert (selection.uuids, selection.text) == ((A,), f"runtime.nvidia.com/gpu={A}")


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (Kind.NOTHING, ["", " , ", "void", "none"]),
        (Kind.ALL, ["all", "ALL", "0,all", "management.nvidia.com/gpu=all"]),
        (Kind.UNCHECKED, ["0", "0,1", "0:1", "0000:3b:00.0", "nvidia.com/gpu=1", "/var/run/x"]),
    ],
)
def test_lists_that_pin_nothing(kind, texts):
    assert {text: parse(text).kind for text in texts} == dict.fromkeys(texts, kind)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("${GPU_UUID}", "a variable that nothing expands"),
        (A[:12], "a shortened UUID"),
        (f"nvidia.com/gpu={A[:12]}", "a shortened UUID"),
        (A[4:], "without its GPU- or MIG- prefix"),
        (f"{A};{B}", "no comma between them"),
        (f"{A} {B}", "no comma between them"),
        (f"MIG-{A}/1/0", "the old form of a MIG name"),
        (f"{A},void", "the runtime would ignore them"),
        (f"all,{A}", "the runtime would ignore them"),
        (f"{A},none", "the runtime would ignore them"),
        (f"{A},1", "may be any device"),
        ("\x1b[2Jboom", r'"\x1b[2Jboom", which is not a device UUID'),
        (f"{A}," * 1000, "longer than 8192 characters"),
    ],
)
def test_a_list_that_would_not_work_names_its_fault(text, cause):
    selection = parse(text)
    assert (selection.kind, selection.uuids) == (Kind.INVALID, ())
    assert cause in selection.cause

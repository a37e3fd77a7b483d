import pytest

from gpupin.errors import GpupinError
from gpupin.model.formats.uuids import UnknownUuidError, resolve, short

A = "GPU-7dfa7b70-34fb-bcce-e2df-130ebb7fd047"
B = "GPU-0b1c2d3e-1111-2222-3333-444455556666"
TWIN_OF_B = "GPU-0b1c2d3e-9999-2222-3333-444455556666"
SLICE = "MIG-aa1c2d3e-1111-5222-8333-444455556666"
KNOWN = [A, A, B, TWIN_OF_B, SLICE]  # a UUID is there twice when two nodes claim it


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((text, A) for text in (A, short(A), A[:20], A[4:12], A.upper(), f" {A.lower()}\n")),
        (short(SLICE), SLICE),
        (SLICE[4:], SLICE),
        (B[:14], B),
    ],
)
def test_the_start_of_one_uuid_stands_for_it(text, meant):
    assert resolve(text, KNOWN) == meant


@pytest.mark.parametrize("text", ["", "GPU-", "gpu-7", A[:11], "0", f"{A}0", "\x1b[2J", "A100"])
def test_less_than_the_short_form_names_no_device(text):
    with pytest.raises(UnknownUuidError, match="neither a device's UUID nor its start") as error:
        resolve(text, KNOWN)
    assert str(error.value).isprintable()


@pytest.mark.parametrize("text", ["GPU-12345678", f"MIG-{A[4:]}", f"{A[:-1]}0"])
def test_an_unknown_uuid_is_an_error(text):
    with pytest.raises(UnknownUuidError, match=f'no node has "{text}"'):
        resolve(text, KNOWN)


def test_an_ambiguous_start_lists_the_candidates():
    with pytest.raises(GpupinError, match=f"start of 2 UUIDs.*: {B}, {TWIN_OF_B}$"):
        resolve(short(B), KNOWN)

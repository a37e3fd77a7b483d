import pytest

from gpupin.skipped import SKIPPED


@pytest.fixture(autouse=True)
def nothing_is_skipped(caplog):
    """The preemptor goes on after a fault with one pod, which could pass for "nobody evicted"."""

    def skipped():
        return sum(
            s.value for f in SKIPPED.collect() for s in f.samples if s.name.endswith("total")
        )

    before = skipped()
    yield
    assert skipped() == before, caplog.get_records("call")

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpupin.model.cluster.topology import best_set, topology_of
from gpupin.model.formats.inventory import PCIE_SCORES, Gpu


def wired(count, nvlinks, pcie=lambda a, b: "SYS"):
    def peers(a, link):
        return {str(b): link(*sorted((a, b))) for b in range(count) if b != a}

    return topology_of(
        [
            Gpu(uuid=str(a), nvlinks=peers(a, nvlinks), pcie_paths=peers(a, pcie))
            for a in range(count)
        ]
    )


PAIRS = wired(4, lambda a, b: 12 * (a // 2 == b // 2))


@given(st.integers(2, 8), st.booleans(), st.data())
def test_no_set_is_better_linked_than_the_one_chosen(count, nvlink, data):
    link = st.tuples(st.integers(0, 2), st.sampled_from(sorted(PCIE_SCORES)))
    links = {pair: data.draw(link) for pair in combinations(range(count), 2)}
    topology = wired(count, lambda *pair: links[pair][0], lambda *pair: links[pair][1])
    free = tuple(sorted(data.draw(st.sets(st.integers(0, count - 1), min_size=1))))
    size = data.draw(st.integers(1, len(free)))

    def nvidias_score(gpus):
        pairs = (links[pair] for pair in combinations(sorted(gpus), 2))
        return sum(100 * nvlinks + PCIE_SCORES[path] for nvlinks, path in pairs)

    sets = combinations(free, size)
    allowed = [s for s in sets if not nvlink or all(links[p][0] for p in combinations(s, 2))]
    chosen = best_set(topology, free, size, nvlink=nvlink)
    if allowed:
        assert tuple(sorted(chosen)) in allowed
        assert nvidias_score(chosen) == max(map(nvidias_score, allowed))
    else:
        assert chosen is None


@pytest.mark.parametrize(("free", "chosen"), [((1, 2, 3), 1), ((0, 1, 3), 3)])
def test_a_single_gpu_leaves_a_linked_pair_whole(free, chosen):
    assert best_set(PAIRS, free, 1, nvlink=False) == (chosen,)


def test_eight_of_sixteen_switched_gpus_are_one_half_of_the_machine():
    def pcie(a, b):
        return "PIX" if a // 2 == b // 2 else "NODE" if a // 8 == b // 8 else "SYS"

    topology = wired(16, lambda a, b: 6, pcie)
    assert sorted(best_set(topology, tuple(range(1, 16)), 8, nvlink=True)) == list(range(8, 16))


def test_a_link_that_only_one_end_reports_does_not_count():
    topology = topology_of([Gpu(uuid="a", nvlinks={"b": 4}), Gpu(uuid="b")])
    assert not topology.all_nvlinked([0, 1])

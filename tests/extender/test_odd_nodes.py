from gpupin.model.state import ledger
from tests.builders import World, gpus


def test_a_fault_of_ours_on_one_node_costs_only_that_node(monkeypatch):
    world, node_state = World(gpus("odd"), gpus("fine")), ledger.node_state

    def faulty(facts, node, *pods):
        return 1 / 0 if node.name == "odd" else node_state(facts, node, *pods)

    monkeypatch.setattr(ledger, "node_state", faulty)
    passed, refused = world.placement.filter(world.pod(gpus=1), ["odd", "fine"], world.now)
    assert (passed, "cannot read" in refused["odd"]) == (["fine"], True)

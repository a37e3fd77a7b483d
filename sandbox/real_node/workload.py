"""Short pods of every shape, pins and ordinary ones mixed, for bursts on the real node."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from sandbox.pods import container, pod


def mixed_pods(count: int, pinnable: Sequence[str], seed: int, prefix: str = "job") -> list[Json]:
    """With nothing `pinnable`, all are ordinary pods."""
    chance = random.Random(seed)
    # kube-scheduler does not wake a pin of two devices when a pin of just one of them ends.
    pair, singles = ",".join(pinnable[:2]), pinnable[2:]

    def short(name: str = "main", **gpus: Any) -> Json:
        return container(name, command=["sleep", f"{chance.uniform(0.1, 1):.2f}"], **gpus)

    def sidecar() -> Json:
        return container("sidecar", gpus=1, restartPolicy="Always")

    shapes: list[tuple[int, Callable[[], Json]]] = [
        (9, lambda: {"containers": [short(gpus=1)]}),
        (2, lambda: {"containers": [short(gpus=2)]}),
        (1, lambda: {"containers": [short(gpus=1), short("second", gpus=1)]}),
        (1, lambda: {"containers": [short(gpus=1)], "initContainers": [short("init", gpus=2)]}),
        (1, lambda: {"containers": [short(gpus=1)], "initContainers": [sidecar()]}),
    ]
    if pinnable:
        shapes += [
            (4, lambda: {"containers": [short(pin=chance.choice(singles))]}),
            (1, lambda: {"containers": [short(pin=pair)]}),
            (1, lambda: {"containers": [short(pin=chance.choice(singles), gpus=1)]}),
        ]
    # Dealt like cards, so that a small burst has every shape too.
    deck = [shape for share, shape in shapes for _ in range(share)]
    chance.shuffle(deck)
    tolerations = [{"key": keys.GPU_TAINT, "operator": "Exists"}]
    return [
        pod(
            f"{prefix}-{n}", restartPolicy="Never", tolerations=tolerations, **deck[n % len(deck)]()
        )
        for n in range(count)
    ]

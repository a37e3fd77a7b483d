"""Which extended resources stand for GPUs. No other module decides that.

NVIDIA's default names always do, and so do those that an admin lists. Another name under
`nvidia.com/` may be a renamed GPU, but also a network card or HAMi's GPU memory. It stands for GPUs
only on a node that shows enough to tell.
"""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.cluster.card_models import is_model
from gpupin.model.cluster.nodes import Node, Offer
from gpupin.model.formats import keys
from gpupin.text import quoted

_SETTING = re.compile(r"\s*([a-z0-9.-]+/[\w.-]+)\s*(?:=\s*(\S.*?)\s*)?", re.ASCII)


def is_default_gpu_name(name: str) -> bool:
    """Whether NVIDIA's device plugin offers GPUs under this name when nobody has renamed them."""
    is_gpu = name.removesuffix(keys.SHARED_SUFFIX) == keys.GPU_RESOURCE
    return is_gpu or name.startswith(keys.MIG_RESOURCE)


class ResourceNames:
    def __init__(self, settings: Iterable[str] = ()) -> None:
        """Each setting is NAME, or NAME=MODEL for a name that stands for one model only."""
        self._models: dict[str, str | None] = {}
        self._nodes_offering: Counter[str] = Counter()
        for setting in settings:
            if not (match := _SETTING.fullmatch(setting)):
                raise GpupinError(
                    f"--gpu-resource {quoted(setting)} should look like example.com/gpu, "
                    "or like nvidia.com/big=A100 for a name that stands for one model"
                )
            self._models[match[1]] = match[2]

    def is_gpu(self, name: str) -> bool:
        """Whether it stands for GPUs anywhere in the cluster."""
        return self._is_gpu_by_name(name) or self._nodes_offering[name] > 0

    def may_be_gpu(self, name: str) -> bool:
        """Whether `is_gpu` could become true. Use this to read a pod that is kept for later, since
        the node that settles the question may be seen after the pod."""
        return name.startswith(keys.NVIDIA_RESOURCES) or name in self._models

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        self._nodes_offering.subtract(old.offers.keys() if old else ())
        self._nodes_offering.update(new.offers.keys() if new else ())

    def with_gpu_offers_only(self, node: Node) -> Node:
        offers, others = {}, []
        for name, offer in node.offers.items():
            if offer.capacity and self.may_be_gpu(name):
                if as_gpus := self._as_gpus(node, name, offer):
                    offers[name] = as_gpus
                else:
                    others.append(name)
        if offers == node.offers:
            return node
        return replace(node, offers=offers, other_resources=tuple(others))

    def _is_gpu_by_name(self, name: str) -> bool:
        return is_default_gpu_name(name) or name in self._models

    def _as_gpus(self, node: Node, name: str, offer: Offer) -> Offer | None:
        if self._is_gpu_by_name(name):
            return replace(offer, model=self._models.get(name))
        if node.relay and any(device.resource == name for device in node.relay.devices):
            return offer
        short_name = name.removeprefix(keys.NVIDIA_RESOURCES).removesuffix(keys.SHARED_SUFFIX)
        cards = [device for device in node.devices.values() if not device.is_slice]
        models = {node.product, *(card.model for card in cards)}
        if any(is_model(short_name, model) for model in models):
            return replace(offer, model=short_name)
        # A node with GPUs has a GPU resource, even if its plugin is down and leaves that at 0. So
        # if the node has only one candidate, with one unit for each card, it is that one.
        is_the_only_one = sum(map(self.may_be_gpu, node.offers)) == 1
        return offer if is_the_only_one and offer.capacity == len(cards) else None

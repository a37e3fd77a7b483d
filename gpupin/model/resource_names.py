"""Which extended resources stand for GPUs.

NVIDIA's default names always do. Another name under `nvidia.com/` may be a renamed GPU, but also a
network card or HAMi's GPU memory, so it counts only where a node shows enough to tell.
"""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model import keys
from gpupin.model.card_models import is_model
from gpupin.model.nodes import Node, Offer
from gpupin.model.text import quoted

_SETTING = re.compile(r"\s*([a-z0-9.-]+/[\w.-]+)\s*(?:=\s*(\S.*?)\s*)?", re.ASCII)


class ResourceNames:
    def __init__(self, settings: Iterable[str] = ()) -> None:
        """Each setting is NAME, or NAME=MODEL for a name that stands for one model only."""
        self._models: dict[str, str | None] = {}
        for setting in settings:
            if not (match := _SETTING.fullmatch(setting)):
                raise GpupinError(
                    f"--gpu-resource {quoted(setting)} should look like example.com/gpu, "
                    "or like nvidia.com/big=A100 for a name that stands for one model"
                )
            self._models[match[1]] = match[2]

    def always_gpu(self, name: str) -> bool:
        return keys.is_gpu_resource(name) or name in self._models

    def may_be_gpu(self, name: str) -> bool:
        return name.startswith(keys.NVIDIA_RESOURCES) or name in self._models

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

    def _as_gpus(self, node: Node, name: str, offer: Offer) -> Offer | None:
        if self.always_gpu(name):
            return replace(offer, model=self._models.get(name))
        if node.relay and any(device.resource == name for device in node.relay.devices):
            return offer
        short_name = name.removeprefix(keys.NVIDIA_RESOURCES).removesuffix(keys.SHARED_SUFFIX)
        cards = [device for device in node.devices.values() if not device.is_slice]
        models = {node.product, *(card.model for card in cards)}
        if any(is_model(short_name, model) for model in models):
            return replace(offer, model=short_name)
        # A plugin that is down leaves its resource at 0, so this is not a network card's.
        is_the_only_one = sum(map(self.may_be_gpu, node.offers)) == 1
        return offer if is_the_only_one and offer.capacity == len(cards) else None

"""How many tokens of a prompt go to a device at a time."""

import os
import re
from collections.abc import Sequence

from .manifest import Facts
from .report import Device

DEFAULT = 512
# What a card must have left beside the weights, for the context and the graphs of a larger batch.
_HEADROOM = 4 << 30


def fastest(facts: Facts, devices: Sequence[Device]) -> int:
    """For devices of one wheel that share a model."""
    sizes = {each.architecture: each.size for each in facts.batches}
    return min(sizes.get(device.architecture or "", DEFAULT) for device in devices)


def weights_size(path: str) -> int:
    """Of all files, where `path` is the first of a model that is split."""
    if split := re.fullmatch(r"(.*)-\d{5}(-of-(\d{5})\.gguf)", path, re.DOTALL):
        parts = [f"{split[1]}-{number + 1:05}{split[2]}" for number in range(int(split[3]))]
        return sum(map(os.path.getsize, filter(os.path.isfile, {path, *parts})))
    return os.path.getsize(path)


def has_room(devices: Sequence[Device], weights: int) -> bool:
    return sum(device.memory_free or 0 for device in devices) - weights >= _HEADROOM * len(devices)

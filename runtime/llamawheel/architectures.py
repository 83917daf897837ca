"""Whether a wheel's GPU code runs on a card."""

import re
from collections.abc import Sequence

_NVIDIA = re.compile(r"(sm|compute)_(\d+)([af]?)")


def covers(built: Sequence[str], card: str) -> bool:
    """A wheel that names no architecture of the card's family is portable code, and covers it."""
    wanted = _NVIDIA.fullmatch(card)
    if wanted is None:
        family = [each.partition(":")[0] for each in built if each.startswith("gfx")]
        return not family or card in family
    codes = [match for match in map(_NVIDIA.fullmatch, built) if match]
    return not codes or any(_runs(code, int(wanted[2])) for code in codes)


def needs_compiling(built: Sequence[str], card: str) -> bool:
    """Whether only the wheel's PTX fits the card, so that the driver must compile it first."""
    fitting = [each for each in built if _NVIDIA.fullmatch(each) and _NVIDIA.fullmatch(card) and covers([each], card)]
    return bool(fitting) and all(each.startswith("compute_") for each in fitting)


def _runs(code: re.Match[str], capability: int) -> bool:
    kind, number, suffix = code[1], int(code[2]), code[3]
    if suffix == "a":  # uses instructions of that one chip
        return number == capability
    if kind == "sm" or suffix == "f":  # machine code runs on later chips of its generation
        return number <= capability and number // 10 == capability // 10
    return number <= capability  # PTX is compiled for any later one

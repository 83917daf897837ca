"""KEY=VALUE text, from the command line or from a frontend's config settings."""

import re
from collections.abc import Iterable

from .errors import InputError

_CMAKE_TYPES = ("BOOL", "STRING", "PATH", "FILEPATH")


def _split(text: str, form: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"'{text}' is not of the form {form}")
    return key.strip(), value


def settings(pairs: Iterable[str]) -> dict[str, str]:
    """Of two values for one option, the last holds."""
    return dict(_split(each, "KEY=VALUE") for each in pairs)


def defines(pairs: Iterable[str]) -> dict[str, str]:
    """Also takes CMake's NAME:TYPE=VALUE."""
    parsed = {}
    for key, value in (_split(each, "NAME=VALUE") for each in pairs):
        name, _, kind = key.partition(":")
        parsed[name if kind.upper() in _CMAKE_TYPES else key] = value
    return parsed


def jobs(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,4}\s*", text, re.ASCII) or not 1 <= int(text) <= 4096:
        raise InputError(f"jobs must be a number from 1 to 4096, not '{text}'")
    return int(text)

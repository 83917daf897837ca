"""Strict TOML into frozen dataclasses. One class yields both the parser and the JSON schema."""

import codecs
import dataclasses
import functools
import json
import re
import tomllib
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from .errors import InputError, suggest

T = TypeVar("T")
V_co = TypeVar("V_co", covariant=True)

SIZE_LIMIT = 1 << 20
DEPTH_LIMIT = 32
_SCALARS = {str: ("string", "a string"), bool: ("boolean", "true or false"), int: ("integer", "an integer")}


class Table(Mapping[str, V_co]):
    """An ordered, immutable and hashable mapping."""

    def __init__(self, items: Mapping[str, V_co] | Iterable[tuple[str, V_co]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> V_co:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return f"Table({self._items!r})"


@dataclasses.dataclass(frozen=True)
class Matches:
    """Annotates a string that must match `pattern`, which `meaning` puts in words."""

    pattern: str
    meaning: str


def read_text(path: Path, limit: int = SIZE_LIMIT) -> str:
    """A text file as an editor may have saved it: with a byte order mark, in UTF-16, with CRLF."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a file")
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(raw) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB")
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start})", hint="save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    text = read_text(path)
    too_deep = InputError(f"{path}: nested more than {DEPTH_LIMIT} levels deep")
    # tomllib takes quadratic time over a long dotted key.
    key = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""
    if re.search(rf"(?:\.[ \t]*+{key}){{{DEPTH_LIMIT}}}", text):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    for value, depth in _values(data):
        if depth > DEPTH_LIMIT:
            raise too_deep
        if isinstance(value, int) and value.bit_length() > 64:
            raise InputError(f"{path}: not valid TOML: an integer has more than 64 bits")
        if isinstance(value, str) and "\0" in value:
            raise InputError(f"{path}: {value[:60]!r} holds a NUL character")
    found = data.get("format")
    if type(found) is int and not 1 <= found <= newest_format:
        raise InputError(
            f"{path}: format {found} is unknown; this llamawheel-build reads up to format {newest_format}",
            hint="upgrade llamawheel-build" if found > newest_format else None,
        )
    return data


def parse_json(content: str | bytes, origin: object, known_format: int, *, hint: str | None = None) -> Any:
    """`hint` is for a text that is no JSON at all."""
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not valid JSON: {error}", hint=hint) from None
    if isinstance(data, dict) and (found := data.get("format", known_format)) != known_format:
        raise InputError(f"{origin}: format {found} is unknown; this llamawheel-build reads format {known_format}")
    return data


def _values(value: object, depth: int = 0) -> Iterator[tuple[object, int]]:
    yield value, depth
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _values(item, depth + 1)


def load(model: type[T], data: object, origin: object) -> T:
    """Checks `data` against `model`. Errors name `origin` and the path of the key."""
    try:
        return cast(T, _convert(model, data, ""))
    except InputError as error:
        raise InputError(f"{origin}: {error}", hint=error.hint) from None


def plain(value: object) -> Any:
    """The reverse of `load`: dictionaries and lists, without the fields that are None."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def json_schema(kind: Any) -> dict[str, Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        schema = json_schema(arguments[0])
        for note in arguments[1:]:
            schema |= {"pattern": f"^(?:{note.pattern})$"} if isinstance(note, Matches) else {"description": note}
        return schema
    if origin in (Union, types.UnionType):
        choices = [json_schema(each) for each in arguments if each is not type(None)]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": json_schema(arguments[0])}
    if origin is Table:
        return {"type": "object", "additionalProperties": json_schema(arguments[0])}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind][0]}
    properties = {name: json_schema(hint) for name, hint in _hints(kind).items()}
    return {"type": "object", "properties": properties, "required": _required(kind), "additionalProperties": False}


@functools.cache
def _hints(model: Any) -> dict[str, Any]:
    return get_type_hints(model, include_extras=True)


def _required(model: Any) -> list[str]:
    missing = dataclasses.MISSING
    return [each.name for each in dataclasses.fields(model) if each.default is each.default_factory is missing]


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _mismatch(path: str, expected: str, value: object) -> InputError:
    containers: dict[type, str] = {dict: "a table", list: "an array"}
    found = containers.get(type(value)) or json.dumps(value, default=str)[:60]
    return InputError(f"'{path}' must be {expected}, not {found}")


def _describe(kind: Any) -> str:
    return _SCALARS[kind][1] if kind in _SCALARS else "an array"


def _convert(kind: Any, value: object, path: str) -> object:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        converted = _convert(arguments[0], value, path)
        for note in arguments[1:]:
            if isinstance(note, Matches) and not re.fullmatch(note.pattern, str(converted), re.ASCII):
                raise _mismatch(path, note.meaning, value)
        return converted
    if origin in (Union, types.UnionType):
        choices = [each for each in arguments if each is not type(None)]
        for choice in choices:
            if len(choices) == 1 or type(value) is (list if get_origin(choice) is tuple else choice):
                return _convert(choice, value, path)
        raise _mismatch(path, " or ".join(map(_describe, choices)), value)
    if origin is Literal:
        for choice in arguments:
            if type(value) is type(choice) and str(value).strip().lower() == str(choice).lower():
                return choice
        raise InputError(f"'{path}' cannot be {value!r}", hint=suggest(str(value), map(str, arguments)))
    if origin is tuple:
        if not isinstance(value, list):
            raise _mismatch(path, "an array", value)
        return tuple(_convert(arguments[0], item, f"{path}[{index}]") for index, item in enumerate(value))
    if kind in _SCALARS:
        if type(value) is not kind:
            raise _mismatch(path, _describe(kind), value)
        return value
    if not isinstance(value, dict):
        raise _mismatch(path, "a table", value)
    if origin is Table:
        return Table((key, _convert(arguments[0], item, _join(path, key))) for key, item in value.items())
    return _convert_fields(kind, value, path)


def _convert_fields(model: Any, table: dict[str, object], path: str) -> object:
    hints = _hints(model)
    for key in table:
        if key not in hints:
            raise InputError(f"unknown key '{_join(path, key)}'", hint=suggest(key, hints))
    for key in _required(model):
        if key not in table:
            raise InputError(f"'{_join(path, key)}' is missing")
    return model(**{key: _convert(hints[key], item, _join(path, key)) for key, item in table.items()})

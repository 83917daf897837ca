"""Finds a recipe, and merges it with what it extends."""

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from .. import paths
from ..errors import InputError, prefix_errors, suggest_name
from ..formats.documents import read_toml
from ..formats.schema import from_jsonable
from ..host import platforms
from ..naming import OUR_FAMILY
from . import options, validation
from .model import FORMAT, RecipeFile

DEFAULT_RELEASE = "default"  # the label of the build that an extra installs
_BASE = paths.RECIPES / "_base.toml"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    kind: str
    distribution: str
    backend: str
    data: RecipeFile
    files: tuple[Path, ...]  # its own, then its parent's
    released_platforms: tuple[str, ...]  # those of its platforms that its family is released for

    @property
    def lock(self) -> Path:
        """The path of its toolchain lock."""
        name = self.data.toolchain_lock
        return self.find_file(name if name.endswith(".lock") else f"{name}.lock", paths.TOOLCHAIN_LOCKS)

    @property
    def releases(self) -> dict[str, Mapping[str, options.Setting]]:
        """Each release build's settings. Where no option is required, the defaults are one too."""
        has_defaults = all(option.default is not None for option in self.data.options.values())
        return {**({DEFAULT_RELEASE: {}} if has_defaults else {}), **self.data.releases}

    @property
    def baseline_features(self) -> frozenset[str]:
        """Hardware features with which 'native' means something, where it does not matter what."""
        features: set[str] = set()
        for option in self.data.options.values():
            if option.gpus:
                features.update(option.values[:1])
        return frozenset(features)

    def find_file(self, name: str, builtin_directory: Path) -> Path:
        """Finds a file that the recipe names: next to it, next to its parent, or in `builtin_directory`."""
        directories = (*(file.parent for file in self.files), builtin_directory)
        for directory in directories:
            if os.path.isfile(directory / name):
                return directory / name
        similar = []
        for directory in directories:
            similar += [path.name for path in directory.glob("*") if path.name.endswith(Path(name).suffix)]
        raise InputError(f"there is no file '{name}'", hint=suggest_name(name, similar))


@dataclass(frozen=True)
class _Layer:
    """One file of a recipe, before it is merged with the others."""

    path: Path
    table: dict[str, Any]
    data: RecipeFile

    @property
    def name(self) -> str:
        return self.data.name or _derive_name(self.path)


def list_builtin_names() -> list[str]:
    return sorted(path.stem for path in paths.RECIPES.glob("[!_]*.toml"))


def load_builtin_recipes(platform: platforms.Platform | None = None) -> list[Recipe]:
    return [load_recipe(name, platform) for name in list_builtin_names()]


def load_recipe(reference: str | Path, platform: platforms.Platform | None = None) -> Recipe:
    """Loads a built-in recipe by name, or a TOML file by path. With a `platform`, its `on` tables are applied."""
    path = _locate_recipe(str(reference), Path())
    return _load_builtin(path, platform) if path.parent == paths.RECIPES else _load_file(path, platform)


@functools.cache
def _load_builtin(path: Path, platform: platforms.Platform | None) -> Recipe:
    """A release plans dozens of wheels, and each plan looks at every recipe."""
    return _load_file(path, platform)


def _load_file(path: Path, platform: platforms.Platform | None) -> Recipe:
    layers = _read_layers(path)
    data = from_jsonable(RecipeFile, _merge_layers(layers, platform), path)
    if data.kind is None:
        raise InputError(f"{path}: 'kind' is missing", hint='set it to "backend", or extend a built-in recipe')
    with prefix_errors(path):
        validation.check_recipe(data)

    root_name = layers[-1].name
    default_distribution = OUR_FAMILY if data.kind == "core" else f"{OUR_FAMILY}-{root_name}"
    distribution = canonicalize_name(data.distribution or default_distribution)
    if (distribution == OUR_FAMILY) != (data.kind == "core"):
        raise InputError(f"{path}: 'distribution' is '{OUR_FAMILY}' for a core, and for nothing else")
    return Recipe(
        name=layers[0].name,
        kind=data.kind,
        distribution=distribution,
        backend=(data.runtime.backend or root_name).lower(),
        data=data,
        released_platforms=data.platforms,
        files=tuple(layer.path.resolve() for layer in layers),
    )


def _read_layers(path: Path) -> list[_Layer]:
    """Returns the recipe's own file, followed by the one that it extends, if any."""
    child = _read_layer(path)
    if child.data.extends is None:
        return [child]
    with prefix_errors(f"{path}: 'extends'"):
        parent_path = _locate_recipe(child.data.extends, path.parent)
    parent = _read_layer(parent_path)
    if parent.data.extends is not None:
        raise InputError(f"{path}: 'extends' goes one level deep, but {parent_path.name} extends a recipe too")
    with prefix_errors(path):
        validation.check_option_overrides(child.data, parent.data)
    return [child, parent]


def _merge_layers(layers: list[_Layer], platform: platforms.Platform | None) -> dict[str, Any]:
    """Merges the base recipe, the parent and the child in that order, each followed by its `on` tables."""
    tables = [read_toml(_BASE, FORMAT)]
    tables += [layer.table for layer in reversed(layers)]
    merged: dict[str, Any] = {}
    for table in tables:
        # A size limit fits only the wheel that it was written for, so it is not inherited.
        merged.pop("max_wheel_bytes", None)
        merged = _merge_tables(merged, table, appending=False)
        if platform:
            for key in (platform.system, platform.name):
                merged = _apply_overlay(merged, table.get("on", {}).get(key, {}))
    return merged


def _locate_recipe(reference: str, relative_to: Path) -> Path:
    if reference.lower().endswith(".toml") or "/" in reference or os.sep in reference:
        return relative_to / reference
    name = reference.strip().lower().replace("_", "-")
    if name not in list_builtin_names():
        raise InputError(f"there is no recipe '{reference}'", hint=suggest_name(name, list_builtin_names()))
    return paths.RECIPES / f"{name}.toml"


def _derive_name(path: Path) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", path.stem.lower())) or "custom"


def _read_layer(path: Path) -> _Layer:
    """Reads one file. A built-in recipe may extend a fragment, whose name begins with _; that counts as no level."""
    table = read_toml(path, FORMAT)
    extends = str(table.get("extends"))
    if path.parent == paths.RECIPES and extends.startswith("_"):
        del table["extends"]
        fragment = _read_layer(path.with_name(f"{extends}.toml"))
        table = _merge_tables(fragment.table, table, appending=False)
    return _Layer(path, table, from_jsonable(RecipeFile, table, path))


def _merge_tables(parent: dict[str, Any], child: dict[str, Any], *, appending: bool) -> dict[str, Any]:
    """Merges tables by key. Arrays are appended under `build` and `when`, and replaced elsewhere."""
    merged = dict(parent)
    for key, value in child.items():
        inherited = merged.get(key)
        if isinstance(value, dict) and isinstance(inherited, dict):
            merged[key] = _merge_tables(inherited, value, appending=appending or key in ("build", "when"))
        elif appending and isinstance(value, list) and isinstance(inherited, list):
            merged[key] = inherited + value
        else:
            merged[key] = value
    return merged


def _apply_overlay(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    """Merges an `on` table into `base`. An option that restates its type replaces the inherited one whole."""
    inherited_options = dict(base["options"])
    for name, option in overlay.get("options", {}).items():
        if "type" in option:
            inherited_options.pop(name, None)
    return _merge_tables(base | {"options": inherited_options}, overlay, appending=False)

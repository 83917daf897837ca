"""Resolves a recipe and the user's settings into a Plan. It needs no network, compiler or GPU."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from . import __version__, defines, layout, options
from .build_id import build_id
from .errors import InputError, suggest
from .options import Setting, Value
from .patches import Patch, read_patch
from .plan import CORE_LIBRARIES, Artifact, Plan
from .recipe import CORE_DISTRIBUTION, Recipe
from .recipe_model import Build, Runtime
from .schema import Table
from .upstream import Upstream

_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z][a-z0-9_]*)\}")
_FALSE = ("", "0", "OFF", "NO", "FALSE", "N")
_TOOLCHAINS_OWN = re.compile(r"CMAKE_(?:(?:C|CXX)_COMPILER(?:_LAUNCHER)?|MAKE_PROGRAM|GENERATOR|INSTALL_PREFIX)")


def make_plan(
    recipe: Recipe,
    *,
    upstream: Upstream,
    platform: str,
    features: frozenset[str] = frozenset(),
    settings: Mapping[str, Setting] = Table(),
    user_defines: Mapping[str, str] = Table(),
    stock: Sequence[Recipe] = (),
    cmake_variables: Iterable[str] = (),
) -> Plan:
    """`features` are the machine's hardware features, and `stock` the recipes that become the core's extras."""
    try:
        if platform not in recipe.data.platforms:
            raise InputError(f"cannot be built on {platform}", hint=f"valid: {', '.join(recipe.data.platforms)}")
        values = options.resolve(recipe.data.options, settings, features)
        build = _applicable(recipe, values)
        patches = tuple(read_patch(recipe.find(name, layout.PATCHES)) for name in _each(build.patches, values))
        cmake_defines = {name: _text(value, values) for name, value in build.cmake_defines.items()}
        definitions = Table((name, _text(value, values)) for name, value in build.compile_definitions.items())
        flags = tuple(_text(flag, values) for flag in build.compile_flags)
        libraries = _each(build.link_libraries, values)

        _check_text([*cmake_defines.items(), *user_defines.items(), *definitions.items()], flags, libraries)
        vocabulary = _with_patches(upstream.vocabulary, patches)
        # The base recipe's one CMAKE_ define is not worth starting CMake for.
        names = [name for name in (*cmake_defines, *user_defines) if name != "CMAKE_BUILD_TYPE"]
        documented = list(cmake_variables) if any(name.upper().startswith("CMAKE_") for name in names) else []
        for name in names:
            vocabulary.check(name, documented)
        for name, value in user_defines.items():
            _check_allowed(name, value, recipe, cmake_defines, vocabulary, stock)
        cmake_defines |= user_defines

        is_core = recipe.kind == "core"
        others = [each for each in stock if is_core and each.kind != "core"]
        lock = recipe.data.toolchain_lock
        return Plan(
            recipe=recipe.name,
            kind=recipe.kind,
            distribution=recipe.distribution,
            version=__version__,
            summary=" ".join(recipe.data.summary.split()),
            platform=platform,
            options=values,
            release=_release(recipe, values, features) if not user_defines else None,
            user_defines=Table(sorted(user_defines.items())),
            cmake_defines=Table(sorted(cmake_defines.items())),
            compile_definitions=definitions,
            compile_flags=flags,
            link_libraries=libraries,
            requires=(*([] if is_core else [f"{CORE_DISTRIBUTION}=={__version__}"]), *_requirements(build, values)),
            extras=Table((each.name, f"{each.distribution}=={__version__}") for each in others),
            catalog=Table((each.name, _runtime(each, None)) for each in others if each.kind == "backend"),
            artifacts=_artifacts(recipe, build, values),
            licenses=_each(build.licenses, values),
            patches=patches,
            upstream=upstream,
            build_id=build_id(upstream.tree, patches, {**cmake_defines, **definitions}, flags),
            toolchain_lock=recipe.find(lock if lock.endswith(".lock") else f"{lock}.lock", layout.TOOLCHAIN_LOCKS),
            memory_per_job=recipe.data.memory_per_job,
            runtime=_runtime(recipe, values),
            warnings=(
                *(_text(each, values) for each in build.warnings),
                *_idle(user_defines, cmake_defines, vocabulary),
            ),
        )
    except InputError as error:
        raise InputError(f"{recipe.name}: {error}", hint=error.hint) from None


def _check_text(named: Sequence[tuple[str, str]], flags: Sequence[str], libraries: Sequence[str]) -> None:
    """Refuses what could not reach the compiler as it was written."""
    for name, _ in named:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(f"'{name}' is not a valid name for a define")
    for text in (*(value for _, value in named), *flags, *libraries):
        if re.search(r"[\x00-\x08\x0a-\x1f\ud800-\udfff]", text):
            raise InputError(f"{text!r} holds a line break or another character that CMake cannot keep")
    for text in libraries:
        if re.search(r";|\$<", text):
            raise InputError(f"'link_libraries' holds '{text}', which CMake would read as a list or an expression")


def _applicable(recipe: Recipe, values: Mapping[str, Value]) -> Build:
    """The recipe's `build` table, joined with each `when` table that the options select."""
    tables = [recipe.data.build]
    for name, branches in recipe.data.when.items():
        tables += [branches[word] for word in options.words(values[name]) if word in branches]
    for table in tables:
        if table.error is not None:
            raise InputError(_text(table.error, values))

    dropped = {entry for table in tables for entry in table.without}
    joined: dict[str, Any] = {}
    for field in dataclasses.fields(Build):
        if field.name not in ("error", "without"):
            parts = [getattr(table, field.name) for table in tables]
            if isinstance(parts[0], Table):
                joined[field.name] = Table(item for part in parts for item in part.items() if item[0] not in dropped)
            else:
                joined[field.name] = tuple(entry for part in parts for entry in part if entry not in dropped)
    return Build(**joined)


def _value(name: str, values: Mapping[str, Value]) -> Value:
    if name not in values:
        raise InputError(f"'{{{name}}}' names no option", hint=suggest(name, values))
    return values[name]


def _text(template: Value | int, values: Mapping[str, Value]) -> str:
    """A value as CMake reads it, with options in place of their placeholders."""
    if isinstance(template, bool):
        return "ON" if template else "OFF"
    if isinstance(template, tuple):
        return ";".join(template)
    return _PLACEHOLDER.sub(lambda match: _text(_value(match[1], values), {}), str(template))


def _expand(entry: str, values: Mapping[str, Value]) -> Iterator[tuple[str, str | None, str | None]]:
    """An entry that names a list option stands for one entry an item. Yields entry, option and item."""
    for name in _PLACEHOLDER.findall(entry):
        if isinstance(items := _value(name, values), tuple):
            yield from ((_text(entry, {**values, name: item}), name, item) for item in items)
            return
    yield _text(entry, values), None, None


def _each(entries: Iterable[str], values: Mapping[str, Value]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for entry in entries for text, _, _ in _expand(entry, values)))


def _requirements(build: Build, values: Mapping[str, Value]) -> Iterator[str]:
    for text in _each(build.requires, values):
        try:
            yield str(Requirement(text))
        except InvalidRequirement:
            raise InputError(f"'requires' holds '{text}', which is not a Python requirement") from None


def _artifacts(recipe: Recipe, build: Build, values: Mapping[str, Value]) -> tuple[Artifact, ...]:
    found = {}
    for role, entries in (("library", build.libraries), ("module", build.modules), ("program", build.programs)):
        for text, option, item in (each for entry in entries for each in _expand(entry, values)):
            target, _, output = text.partition(":")
            name = output or target
            file = name if role == "program" else CORE_LIBRARIES.get(target, f"lib{name}.so")
            needs = recipe.data.options[option].needs.get(item, ()) if option and item else ()
            found[target] = Artifact(target=target, role=role, file=f"lib/{file}", variant=item, needs=needs)
    wanted = "program" if recipe.kind == "tools" else "module"
    if not any(artifact.role == wanted for artifact in found.values()):
        raise InputError(f"'build.{wanted}s' is empty, so the wheel would be of no use")
    return tuple(found.values())


def _runtime(recipe: Recipe, values: Mapping[str, Value] | None) -> Runtime:
    architectures = () if values is None else _each(recipe.data.runtime.architectures, values)
    return dataclasses.replace(recipe.data.runtime, backend=recipe.backend, architectures=architectures)


def _release(recipe: Recipe, values: Table[Value], features: frozenset[str]) -> str | None:
    declared = recipe.data.options
    has_defaults = all(option.default is not None for option in declared.values())
    if has_defaults and values == options.resolve(declared, {}, features):
        return None
    releases = recipe.data.releases.items()
    return next((label for label, given in releases if options.resolve(declared, given, features) == values), None)


def _with_patches(vocabulary: defines.Vocabulary, patches: Iterable[Patch]) -> defines.Vocabulary:
    changes = [change for patch in patches for change in patch.changes if defines.is_cmake_file(change.path)]
    added = defines.scan(
        "\n".join(line for line in hunk.after if line not in hunk.before) for each in changes for hunk in each.hunks
    )
    return dataclasses.replace(
        vocabulary, variables=vocabulary.variables + added.variables, packages=vocabulary.packages + added.packages
    )


def _is_on(value: str) -> bool:
    return value.upper() not in _FALSE


def _check_allowed(
    name: str,
    value: str,
    recipe: Recipe,
    planned: Mapping[str, str],
    vocabulary: defines.Vocabulary,
    stock: Sequence[Recipe],
) -> None:
    """Refuses a real define that would make the wheel something other than its name and manifest say."""
    if _TOOLCHAINS_OWN.fullmatch(name):
        raise InputError(f"{name} belongs to the toolchain", hint="pass -o toolchain=system, and set CC and CXX")
    if name in planned and (value == planned[name] or planned[name] == ("ON" if _is_on(value) else "OFF")):
        return
    for pattern, reason in recipe.data.refuse.items():
        if fnmatchcase(name, pattern):
            raise InputError(f"{name} cannot be set: {reason}")
    owners = _PLACEHOLDER.findall(str(recipe.data.build.cmake_defines.get(name, "")))
    owners += [key for key, when in recipe.data.when.items() if any(name in t.cmake_defines for t in when.values())]
    if owners:
        raise InputError(f"{name} is set by the option '{owners[0]}'", hint=f"pass -o {owners[0]}=VALUE")
    if name in vocabulary.backends and _is_on(value) != _is_on(planned.get(name, "OFF")):
        having = [each.name for each in stock if each.kind != "tools" and each.data.build.cmake_defines.get(name)]
        hint = f"build the recipe {' or '.join(having)}" if having else "no stock recipe has it; write one"
        raise InputError(f"{name} switches a backend, and each backend is a wheel of its own", hint=hint)


def _idle(given: Iterable[str], planned: Mapping[str, str], vocabulary: defines.Vocabulary) -> Iterator[str]:
    for name in given:
        for switch in vocabulary.backends:
            if name.startswith(f"{switch}_") and not _is_on(planned.get(switch, "OFF")):
                yield f"{name} tunes {switch}, which this recipe does not build"

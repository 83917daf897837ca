"""The committed files agree with the recipes."""

import json
import tomllib

import pytest

from llamawheel_build import paths
from llamawheel_build.project import codegen
from llamawheel_build.recipes.loader import load_builtin_recipes
from support.systems import needs_rust

SCHEMA = json.loads((paths.RECIPES / "recipe.schema.json").read_text())


def test_the_derived_files_are_up_to_date():
    requires = tomllib.loads((paths.ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    committed = [
        paths.RECIPES / "recipe.schema.json",
        *(path for name in ("pyproject.toml", "_backend.py") for path in (paths.ROOT / "wheels").rglob(name)),
    ]
    found = {path.relative_to(paths.ROOT).as_posix(): path.read_text("utf-8") for path in committed}
    assert found == codegen.render_derived_files(load_builtin_recipes(), requires), "run `nox -s render`"


@needs_rust
@pytest.mark.parametrize("path", sorted(paths.RECIPES.glob("*.toml")), ids=lambda path: path.name)
def test_an_editor_accepts_each_stock_recipe(path):
    import jsonschema

    errors = jsonschema.Draft202012Validator(SCHEMA).iter_errors(tomllib.loads(path.read_text("utf-8")))
    assert [error.message for error in errors] == []


@needs_rust
@pytest.mark.parametrize("text", ['sumary = ""', 'kind = "gpu"', 'build.modules = ["a b"]', "when.a.b.patches = 1"])
def test_an_editor_flags_what_the_builder_refuses(text):
    import jsonschema

    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(text), SCHEMA)

"""A build that cannot give a good wheel says why, and gives none."""

import pytest

INIT = "ggml/src/ggml-rpc/init.cpp"
MODULE = "ggml/src/ggml-rpc/CMakeLists.txt"
LINK = "target_link_libraries(ggml-rpc PRIVATE ggml-base)"


def test_a_compiler_error_is_shown_with_its_place_and_the_log(builder):
    failed = builder.build(builder.patched(INIT, "has_root(), GREETING", "misspelt(), GREETING"), status=5)
    assert "ggml-rpc/init.cpp:18:" in failed.errors
    assert "error: 'misspelt' was not declared" in failed.errors
    assert failed.errors.endswith(f"the whole log is {failed.work / 'build.log'}\n")
    assert "Building CXX" not in failed.errors
    assert builder.wheels() == []


def test_a_target_that_the_source_lacks_is_named(builder):
    failed = builder.build(builder.recipe('extends = "rpc"\nbuild.modules = ["ggml-typo"]'), status=5)
    assert "the recipe ships 'ggml-typo', but this source has no such target" in failed.errors
    assert builder.wheels() == []


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        pytest.param(
            MODULE,
            LINK,
            f"{LINK}\nset_target_properties(ggml-rpc PROPERTIES OUTPUT_NAME other)",
            "llamawheel_rpc/lib/libggml-rpc.so is missing",
            id="no module",
        ),
        pytest.param(
            INIT,
            "ggml_backend_init",
            "ggml_backend_start",
            "libggml-rpc.so does not export ggml_backend_init",
            id="no entry",
        ),
        pytest.param(
            MODULE,
            "MODULE files.cpp init.cpp)",
            "MODULE init.cpp)\nadd_library(files SHARED files.cpp)\ntarget_link_libraries(ggml-rpc PRIVATE files)",
            "libggml-rpc.so needs libfiles.so, but neither the wheel nor its recipe provides it",
            id="a library that is not shipped",
        ),
    ],
)
def test_a_build_that_ends_well_with_a_useless_module_gives_no_wheel(builder, file, old, new, complaint):
    failed = builder.build(builder.patched(file, old, new), status=6)
    assert complaint in failed.errors
    assert builder.wheels() == []


def test_a_patch_that_does_not_fit_the_checkout_names_the_way_out(builder):
    failed = builder.build(builder.recipe('extends = "rpc"\nbuild.patches = ["explicit-backends.patch"]'), status=4)
    assert "explicit-backends.patch does not apply: ggml/src/ggml-backend-reg.cpp does not exist" in failed.errors
    assert "build.without" in failed.errors

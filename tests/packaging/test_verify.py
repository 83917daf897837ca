"""`llamawheel-build verify` on a good wheel that is spoilt in one way at a time."""

import io
import json
import random
import subprocess
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from llamawheel_build import cli
from support.editable_wheel import INFO, Wheel
from support.images import ONE_CHIP, ZSTD, fat_binary

MODULE = "llamawheel_rpc/lib/libggml-rpc.so"
ENTRY = 'extern "C" int helper(); extern "C" int ggml_backend_init() { return %s; }'


@pytest.fixture
def wheel(plain, tmp_path):
    (tmp_path / "house").mkdir()
    return Wheel(plain.wheel, tmp_path / "house")


@pytest.fixture
def core(plain, wheel):
    """Just enough of a core wheel, beside `wheel`, to load a backend on."""
    path = wheel.path.with_name(wheel.path.name.replace("_rpc", ""))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("llamawheel/manifest.json", json.dumps(wheel.manifest | {"kind": "core"}))
        archive.write(plain.work / "build/bin/libggml-base-lw.so", "llamawheel/lib/libggml-base-lw.so")
    return path


@pytest.fixture
def library(managed, tmp_path):
    def compile_to(name, code, *flags):
        command = [managed.cxx_compiler, f"-specs={managed.link_specs}", "-shared", "-fPIC", f"-Wl,-soname,{name}"]
        subprocess.run(
            [*command, "-o", name, "-xc++", "-", "-xnone", *flags], input=code.encode(), cwd=tmp_path, check=True
        )
        return (tmp_path / name).read_bytes()

    return compile_to


def test_a_good_wheel_is_loaded_on_the_core_beside_it(wheel, core, verify):
    assert verify(wheel.save(), status=0) == ""


def test_a_wheel_over_the_size_limit_in_its_manifest_is_refused(wheel, core, verify):
    wheel.manifest["max_wheel_bytes"] = 9_999_999
    size = wheel.save().stat().st_size
    wheel.manifest["max_wheel_bytes"] = size + 100
    assert verify(wheel.save(), status=0) == ""
    wheel.manifest["max_wheel_bytes"] = size - 100
    assert f"over the limit of {size - 100:,} that 'max_wheel_bytes' sets" in verify(wheel.save())


def test_without_a_core_the_load_test_is_said_to_be_skipped(wheel, verify):
    assert "the load test was skipped, because no core wheel with build id" in verify(wheel.save(), status=0)


def test_a_module_with_an_undefined_symbol_fails_the_load_test(wheel, core, library, verify):
    wheel.files[MODULE] = library("libggml-rpc.so", ENTRY % "helper()")
    errors = verify(wheel.save())
    assert "libggml-rpc.so does not load" in errors
    assert "undefined symbol: helper" in errors


def test_a_module_that_crashes_on_loading_does_not_take_the_builder_with_it(wheel, core, library, verify):
    wheel.files[MODULE] = library("libggml-rpc.so", ENTRY % 0 + "static int crash = (__builtin_trap(), 0);")
    assert "libggml-rpc.so does not load: exit status -4" in verify(wheel.save())


def test_a_vendor_library_must_be_the_version_that_the_recipe_declares(wheel, core, library, verify):
    library("libcudart.so.13", 'extern "C" int helper() { return 0; }')
    wheel.files[MODULE] = library("libggml-rpc.so", ENTRY % "helper()", "libcudart.so.13")
    wheel.manifest["runtime"]["libraries"] = [{"soname": "libcudart.so.12"}]
    assert f"{MODULE} needs libcudart.so.13, but the recipe declares libcudart.so.12" in verify(wheel.save())


def test_a_declared_library_that_this_machine_lacks_only_skips_the_load_test(wheel, core, library, verify):
    library("libvendor.so.1", 'extern "C" int helper() { return 0; }')
    wheel.files[MODULE] = library("libggml-rpc.so", ENTRY % "helper()", "libvendor.so.1")
    wheel.manifest["runtime"]["libraries"] = [{"soname": "libvendor.so.1"}]
    assert "skipped, because this machine has no libvendor.so.1" in verify(wheel.save(), status=0)


def test_a_cxx_runtime_newer_than_the_tag_is_refused(wheel, library, verify):
    code = "namespace std { void __throw_bad_array_new_length(); }" + ENTRY % "std::__throw_bad_array_new_length(), 0"
    wheel.files[MODULE] = library("libggml-rpc.so", code)
    assert f"{MODULE} needs GLIBCXX_3.4.29, which manylinux_2_28_x86_64 does not have" in verify(wheel.save())


@pytest.mark.parametrize("path", ["/opt/toolkit/lib", "lib", "$ORIGINAL"])
@pytest.mark.parametrize("kind", ["--enable-new-dtags", "--disable-new-dtags"])
def test_a_search_path_must_be_relative_to_the_file(wheel, library, verify, path, kind):
    wheel.files[MODULE] = library("libggml-rpc.so", ENTRY % 0, f"-Wl,{kind},-rpath,$ORIGIN:{path}")
    assert f"{MODULE} has the RPATH '{path}'" in verify(wheel.save())


def test_a_library_stored_under_two_names_is_refused(wheel, verify):
    wheel.ship("libggml-rpc.so.0", wheel.files[MODULE])
    assert f"{MODULE}.0 is stored twice: {MODULE} is the same library" in verify(wheel.save())


def test_a_copy_of_the_cores_library_is_refused(wheel, plain, verify):
    wheel.ship("libbase.so", (plain.work / "build/bin/libggml-base-lw.so").read_bytes())
    assert "lib/libbase.so is stored twice: another wheel provides it" in verify(wheel.save())


@pytest.mark.parametrize("name", ["libcuda.so.1", "librenamed.so"])
def test_a_driver_stub_is_refused_under_any_name(wheel, library, verify, name):
    wheel.ship(name, library("libcuda.so.1", "int stub;"))
    assert f"lib/{name} is a driver or its stub" in verify(wheel.save())


def test_a_call_to_ggml_by_its_public_name_is_refused(wheel, library, verify):
    wheel.files[MODULE] = library("libggml-rpc.so", (ENTRY % "helper()").replace("helper", "ggml_answer"))
    assert f"{MODULE} calls ggml_answer by its public name" in verify(wheel.save())


SPOILERS = {
    f"{MODULE} is missing": lambda wheel: wheel.files.pop(MODULE),
    f"{MODULE} is not a whole": lambda wheel: wheel.files.update({MODULE: wheel.files[MODULE][:3000]}),
    f"{MODULE} is built for EM_AARCH64": lambda wheel: wheel.edit(MODULE, b"\3\0\x3e\0\1\0", b"\3\0\xb7\0\1\0"),
    "include/ggml.h does not belong": lambda wheel: wheel.files.update({"include/ggml.h": b""}),
    "not a readable wheel": lambda wheel: wheel.files.update({f"{MODULE}/inside": b""}),
    "../outside is a link, or escapes": lambda wheel: wheel.files.update({"../outside": b""}),
    "the licence LICENSE is empty": lambda wheel: wheel.files.update({f"{INFO}/licenses/LICENSE": b"\n"}),
    "does not list the licence third-party": lambda wheel: wheel.manifest["licenses"].pop(),
    "lists no backend module": lambda wheel: wheel.manifest["artifacts"].clear(),
    "manifest.json is for llamawheel-cuda12": lambda wheel: wheel.manifest.update(distribution="llamawheel-cuda12"),
    "manifest.json: format 2 is unknown": lambda wheel: wheel.manifest.update(format=2),
    "'build_id' must be 16 hexadecimal": lambda wheel: wheel.manifest.update(build_id="none"),
    "WHEEL has other tags": lambda wheel: wheel.edit(f"{INFO}/WHEEL", b"2_28", b"2_17"),
    "nothing would find it": lambda wheel: wheel.edit(f"{INFO}/entry_points.txt", b"backends", b"other"),
    "METADATA does not require llamawheel==": lambda wheel: wheel.edit(f"{INFO}/METADATA", b"wheel==", b"wheel>="),
}


@pytest.mark.parametrize("complaint", SPOILERS)
def test_each_flaw_in_files_and_metadata_is_named(wheel, verify, complaint):
    SPOILERS[complaint](wheel)
    assert complaint in verify(wheel.save())


def test_a_file_changed_after_packing_fails_both_hashes(wheel, verify):
    errors = verify(wheel.save(afterwards={MODULE: wheel.files[MODULE] + b"\0"}))
    assert f"{MODULE} does not match RECORD" in errors
    assert f"{MODULE} does not match its size and hash in the manifest" in errors


def test_a_wheel_over_the_index_limit_gets_a_warning_that_says_how_to_split_it(wheel, core, verify):
    wheel.files[MODULE] += bytes(101_000_000)
    errors = verify(wheel.save(), status=0)
    assert "is 101 MB, over PyPI's limit of 100 MB" in errors
    assert "[releases]" in errors


def test_every_bad_wheel_among_several_is_reported(plain, tmp_path, verify):
    (tmp_path / "text.whl").write_text("not a zip file")
    (tmp_path / "cut.whl").write_bytes(plain.wheel.read_bytes()[:-100])
    errors = verify(tmp_path / "text.whl", plain.wheel, tmp_path / "cut.whl")
    assert "text.whl: not a readable wheel" in errors
    assert "cut.whl: not a readable wheel" in errors


def test_a_damaged_count_of_symbol_versions_is_not_followed(wheel, verify):
    module = bytearray(wheel.files[MODULE])
    parsed = ELFFile(io.BytesIO(module))
    count = parsed["e_shoff"] + parsed["e_shentsize"] * parsed.get_section_index(".gnu.version_r") + 44
    module[count : count + 4] = (100_000).to_bytes(4, "little")
    wheel.files[MODULE] = bytes(module)
    assert f"{MODULE} is not a whole" in verify(wheel.save())


def test_random_damage_to_the_archive_or_the_module_never_gives_a_traceback(plain, wheel, capsys):
    chance = random.Random(1)

    def damaged(content, tail):
        data = bytearray(content)
        for _ in range(12):
            data[-chance.randrange(1, tail)] = chance.randrange(256)
        return bytes(data)

    module, statuses = wheel.files[MODULE], set()
    for attempt in range(120):
        if attempt % 4:
            wheel.path.write_bytes(damaged(plain.wheel.read_bytes(), 1200))
        else:
            wheel.files[MODULE] = damaged(module, 2000)
            wheel.save()
        try:
            statuses.add(cli.main(["verify", str(wheel.path)]))
        except SystemExit as stop:
            statuses.add(stop.code)
    assert statuses - {0} == {6}


def write_fatbin_section(*entries):
    images = ",".join(map(str, fat_binary(*entries)))
    return f'__attribute__((used, section(".nv_fatbin"))) const unsigned char images[] = {{{images}}};'


@pytest.mark.parametrize(
    ("said", "complaint"),
    [
        ({"architectures": ["sm_90"]}, "has device code for compute_90, sm_90, but the manifest says sm_90"),
        ({"driver_minimum": "12.2"}, "needs a driver for CUDA 12.4, but the manifest says 12.2"),
        ({"libraries": [{"soname": "libcudart.so.13"}]}, "needs a driver for CUDA 13.0, but the manifest says 12.4"),
    ],
)
def test_architectures_and_the_lowest_driver_are_held_against_the_binary(wheel, library, verify, said, complaint):
    facts = {"architectures": ["sm_90", "compute_90"], "driver_minimum": "12.4"}
    facts["libraries"] = [{"soname": "libcudart.so.12"}]
    runtime = (facts | said)["libraries"][0]["soname"]
    library(runtime, 'extern "C" int helper() { return 0; }')
    section = write_fatbin_section((2, 90, ZSTD), (1, 90, 0))
    wheel.files[MODULE] = library("libggml-rpc.so", ENTRY % "helper()" + section, runtime)
    wheel.manifest["runtime"] |= facts | said
    assert verify(wheel.save()).splitlines()[1:] == [f"  {MODULE} {complaint}"]


@pytest.mark.parametrize(("capability", "claimed", "status"), [(90, "sm_90", 0), (90, "sm_90a", 0), (120, "sm_120", 6)])
def test_only_on_hopper_is_one_chip_the_generation(wheel, library, verify, capability, claimed, status):
    section = write_fatbin_section((2, capability, ONE_CHIP))
    wheel.files[MODULE] = library("libggml-rpc.so", ENTRY % "0" + section)
    wheel.manifest["runtime"]["architectures"] = [claimed]
    assert ("has device code for" in verify(wheel.save(), status=status)) == bool(status)

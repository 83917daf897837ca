"""`index` and the checks of a family, on wheels that hold no code."""

import hashlib
import json
import re
import subprocess
import sys
import zipfile
from urllib.parse import unquote

import pytest

from llamawheel_build.host import cache
from llamawheel_build.progress import Reporter
from llamawheel_build.publish import wheelhouse
from llamawheel_build.verify.release import Findings, check_release
from llamawheel_build.wheel.archive import read_metadata
from support.shelves import hollow_wheel, served
from support.systems import skip_on_windows


@pytest.fixture
def house(tmp_path):
    folder = tmp_path / "wheel house"
    hollow_wheel(folder, "cpu")
    hollow_wheel(folder, "rpc")
    for arch in ({}, {"arch": "sm_90"}, {"arch": "sm_86"}):
        hollow_wheel(folder, "cuda13", requires=["llamawheel==0.1.0"], **arch)
    return folder


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def links(page):
    """The files that a page names, each of which must have the hashes that it is given."""
    found = []
    for target, digest, rest in re.findall(r'<a href="([^"#]+)#sha256=(\w+)"([^>]*)>', page.read_text()):
        path = (page.parent / unquote(target)).resolve()
        assert hashlib.sha256(path.read_bytes()).hexdigest() == digest
        if path.suffix == ".whl":
            metadata = hashlib.sha256(path.with_suffix(".whl.metadata").read_bytes()).hexdigest()
            attributes, uploaded = rest.split(" data-upload-time=")
            assert attributes == f' data-requires-python="&gt;=3.11" data-core-metadata="sha256={metadata}"'
            assert re.fullmatch(r'"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"', uploaded)
        found.append(path)
    return found


def test_each_release_folder_is_a_whole_index_with_its_own_build(command, house):
    assert command("index", house)[:2] == (0, f"{house / 'index.html'}\n")
    for folder in (house, house / "sm_90"):
        names = re.findall(r'href="(.*?)/"', (folder / "simple" / "index.html").read_text())
        found = {name: [each.parent for each in links(folder / "simple" / name / "index.html")] for name in names}
        assert found == {"llamawheel": [house], "llamawheel-cuda13": [folder], "llamawheel-rpc": [house]}


def test_the_front_page_has_sizes_needs_and_commands_and_text_stays_text(command, house, write):
    hollow_wheel(house, str(write('extends = "vulkan"\nsummary = "<script>alert(1)</script>"')), padding=1_500_000)
    command("index", house)
    page = (house / "index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    for words in ("1.5 MB", "a GPU for sm_90; a driver for CUDA 13.0", "libvulkan.so.1", "</var> vulkan</pre>"):
        assert words in page


def test_a_published_wheel_never_changes_in_silence_even_after_it_was_withdrawn(command, house):
    command("index", house)
    next(house.glob("llamawheel_rpc-*.whl")).unlink()
    assert command("index", house)[0] == 0
    assert not [path for path in house.rglob("*") if "rpc" in path.name]
    hollow_wheel(house, "rpc", padding=1)
    before = snapshot(house)
    status, _, errors = command("index", house)
    assert (status, snapshot(house)) == (6, before)
    assert "published with other content\n  llamawheel_rpc-" in errors
    assert command("index", house, "--replace")[0] == 0


def test_a_rewrite_that_stops_at_any_file_leaves_a_working_index(command, house, monkeypatch):
    command("index", house)
    hollow_wheel(house, "vulkan")
    real, written = cache.write_atomically, []

    def one_at_a_time(path, content):
        if written[-1]:
            raise OSError(28, "No space left on device")
        written[-1] = path
        real(path, content)

    monkeypatch.setattr(cache, "write_atomically", one_at_a_time)
    while written.append(None) or command("index", house)[0] != 0:
        for listing in house.glob("**/simple/index.html"):
            for name in re.findall(r'href="(.*?)/"', listing.read_text()):
                assert links(listing.parent / name / "index.html")
    assert len(written) > 5


@pytest.mark.parametrize(
    ("name", "content", "status", "words"),
    [
        ("llamawheel_x-1-py3-none-any.whl", "not a zip", 6, "not a readable wheel"),
        ("llamawheel-index.json", "{", 2, "not valid JSON"),
        ("llamawheel-index.json", '{"format": 2}', 2, "format 2 is unknown"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(command, house, name, content, status, words):
    (house / name).write_text(content)
    before = snapshot(house)
    found, _, errors = command("index", house)
    assert (found, snapshot(house)) == (status, before)
    assert name in errors
    assert words in errors


def test_labelled_wheels_and_their_index_file_follow_pep_825(command, house):
    command("index", house, "--variants")
    *wheels, described = links(house / "simple" / "llamawheel-cuda13" / "index.html")
    assert sorted(each.stem.rpartition("-")[2] for each in wheels) == ["manylinux_2_28_x86_64", "sm_86", "sm_90"]
    assert described.name == "llamawheel_cuda13-0.1.0-variants.json"
    whole = json.loads(described.read_text())
    assert whole["variants"]["sm_90"] == {"nvidia": {"cuda_version_lower_bound": ["13.0"], "sm_arch": ["90_real"]}}
    with zipfile.ZipFile(next(house.glob("*-sm_90.whl"))) as archive:
        own = json.loads(archive.read("llamawheel_cuda13-0.1.0.dist-info/variant.json"))
        assert b"/variant.json,sha256=" in archive.read("llamawheel_cuda13-0.1.0.dist-info/RECORD")
    assert own == whole | {"variants": {"sm_90": whole["variants"]["sm_90"]}}
    before = snapshot(house)
    assert (command("index", house, "--variants")[0], snapshot(house)) == (0, before)
    hollow_wheel(house, "cuda13", arch="sm_90", padding=1)
    before = snapshot(house)
    assert (command("index", house, "--variants")[0], snapshot(house)) == (6, before)


@skip_on_windows("its wheels are for Linux")
@pytest.mark.parametrize(
    ("installer", "driver", "card", "release"),
    [
        ("uv variants", "13.0", "9.0", "sm_90"),
        ("uv variants", "13.2", "8.9", "sm_86"),
        ("uv variants", "13.0", "7.5", None),
        ("uv variants", None, None, None),
        ("uv", "13.0", "9.0", None),
        ("pip", "13.0", "9.0", None),
    ],
)
def test_uv_picks_the_labelled_wheel_that_fits_and_pip_is_not_disturbed(
    command, house, tmp_path, installer, driver, card, release
):
    command("index", house, "--variants")
    env = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": "/dev/null", "UV_NO_CONFIG": "1"}
    if driver:
        env |= {"NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION": driver, "NV_VARIANT_PROVIDER_FORCE_SM_ARCH": card}
    program = {
        "uv variants": ["uv", "pip", "install", "--python", sys.executable, "--preview-features", "wheel-variants"],
        "uv": ["uv", "pip", "install", "--python", sys.executable],
        "pip": ["pip", "install", "--disable-pip-version-check", "--root-user-action", "ignore"],
    }[installer]
    with served(house) as (address, _):
        arguments = ["--quiet", "--target", tmp_path / "site", "--index-url", f"{address}/simple", "llamawheel[cuda13]"]
        done = subprocess.run([sys.executable, "-m", *program, *arguments], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "site" / "llamawheel_cuda13" / "__init__.py").read_text() == f"release = {release!r}\n"


@pytest.fixture
def whole_family(tmp_path):
    for recipe in ("cpu", "rpc", "tools", "cuda13", "cuda12", "vulkan", "openvino", "sycl-intel", "sycl-nvidia"):
        hollow_wheel(tmp_path, recipe)
    hollow_wheel(tmp_path, "sycl-amd", arch="gfx1030")
    hollow_wheel(tmp_path, "hip", arch="gfx1030,gfx1100,gfx1101,gfx1102,gfx1200,gfx1201")
    hollow_wheel(tmp_path, "cuda13", arch="sm_90")
    return tmp_path


def test_a_family_has_one_build_id_no_shared_file_and_extras_that_resolve(whole_family):
    assert check_release(wheelhouse.find_wheels(whole_family, Reporter())) == Findings()
    next(whole_family.glob("llamawheel_cuda13-*")).unlink()
    hollow_wheel(whole_family, "vulkan", changes={"build_id": "0" * 16})
    with zipfile.ZipFile(next(whole_family.glob("llamawheel_rpc-*")), "a") as archive:
        archive.writestr("llamawheel/__init__.py", "")
    build_id, shared, extra = check_release(wheelhouse.find_wheels(whole_family, Reporter())).problems
    assert "llamawheel_vulkan-0.1.0-py3-none-manylinux_2_28_x86_64.whl has build id 0000" in build_id
    assert shared.startswith("llamawheel/__init__.py is in both")
    assert "requires llamawheel-cuda13==0.1.0" in extra


def test_an_extra_that_is_not_released_at_all_is_no_error(tmp_path):
    findings = check_release([hollow_wheel(tmp_path, recipe) for recipe in ("cpu", "rpc", "tools")])
    assert findings.problems == []
    assert "llamawheel-cuda13 for linux-x86_64" in findings.absent


def test_the_hub_extra_needs_no_wheel_and_is_no_dependency_of_the_core(command, tmp_path):
    core = hollow_wheel(tmp_path, "cpu", requires=["numpy>=2"])
    assert "hub" in read_metadata(core).get_all("Provides-Extra")
    findings = check_release([core])
    assert findings.problems == []
    assert not [name for name in findings.absent if "hub" in name]
    command("index", tmp_path)
    assert json.loads((tmp_path / "llamawheel-index.json").read_text())["wheels"][0]["requires"] == ["numpy>=2"]


def test_programs_that_were_built_on_other_headers_are_no_part_of_the_family(tmp_path):
    wheels = [hollow_wheel(tmp_path, "cpu", changes={"llama_id": "0" * 16})]
    wheels += [hollow_wheel(tmp_path, recipe) for recipe in ("rpc", "tools")]
    assert check_release(wheels).problems == [f"{wheels[2]} was built with other libllama headers than {wheels[0]}"]


@pytest.mark.parametrize("member", ["other/__init__.py", "other/manifest.json"])
def test_another_tools_wheel_is_passed_over_with_a_note(command, house, member):
    with zipfile.ZipFile(house / "other-1-py3-none-any.whl", "w") as archive:
        archive.writestr(member, "{}")
    status, _, errors = command("index", house)
    assert status == 0
    assert "passing over other-1-py3-none-any.whl" in errors
    assert not (house / "simple" / "other").exists()


def test_a_build_does_not_destroy_a_published_wheel(command, house, plan_of, tmp_path):
    command("index", house)
    published = next(house.glob("llamawheel_rpc-*.whl")).read_bytes()
    for padding in (1, 2):
        rebuilt = hollow_wheel(tmp_path / "work", "rpc", padding=padding)
        wheel = wheelhouse.publish_wheel(rebuilt, plan_of("rpc"), house, tmp_path / "lock", Reporter())
    assert wheel.with_suffix(".whl.published").read_bytes() == published


def test_another_platforms_wheels_stay_listed_when_a_machine_adds_its_own(command, house):
    command("index", house)
    for wheel in house.rglob("*.whl"):
        wheel.unlink()
    wheel = hollow_wheel(house, "cpu", changes={"platform": "linux-aarch64"})
    wheel.rename(house / wheel.name.replace("x86_64", "aarch64"))
    assert "6 wheels are listed" in command("index", house)[2]

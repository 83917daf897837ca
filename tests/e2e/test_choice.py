"""Which device is chosen, and how a caller or a variable steers that."""

import pytest

from support.fakes import CARD
from support.reports import fell_back
from support.systems import ON_WINDOWS, needs_sysfs


def test_a_working_gpu_is_chosen_silently(machine, fakes):
    fakes.install(machine)
    report = machine.load()
    assert [each["name"] for each in report["devices"]] == ["CUDA0", "CPU"]
    assert report["selected"] | {"architecture": "sm_90", "id": "0000:01:00.0", "type": "gpu"} == report["selected"]
    assert report["warnings"] == []


def test_a_machine_with_no_gpu_and_no_gpu_wheel_is_silent(equipped):
    report = equipped.load("strict=True")
    assert (report["selected"]["name"], report["warnings"], report["fallback"]) == ("CPU", [], None)


def test_falling_back_warns_once_and_points_at_the_caller(machine, fakes, tiny):
    fakes.install(machine, driver=False)
    code = (
        "import llamawheel, sys\nllamawheel.devices()\nllamawheel.load()\nfor _ in 'ab': llamawheel.Model(sys.argv[1])"
    )
    stderr = machine.run("-W", "always", "-c", code, tiny).stderr
    assert stderr.count("FallbackWarning") == 1
    assert stderr.startswith("<string>:3: FallbackWarning")


@pytest.mark.parametrize("vendor", ["Intel", "NVIDIA", "AMD"])
def test_a_gpu_without_its_wheel_gets_the_install_command(machine, vendor):
    machine.plug_in(vendor.lower())
    machine.write("/etc/OpenCL/vendors/intel.icd", "libigdrcl.so")
    backend, extra = {"NVIDIA": ("cuda", "cuda13"), "AMD": ("hip", "hip"), "Intel": ("sycl", "sycl-intel")}[vendor]
    if ON_WINDOWS and vendor != "NVIDIA":  # there is no release of HIP or SYCL for it
        backend = extra = "vulkan"
    command = f"llamawheel install --from INDEX_OR_WHEELHOUSE {extra}"
    fell_back(machine.load(), "not_installed", f"an {vendor} GPU", command, backend=backend)
    assert machine.load(LLAMAWHEEL_BACKEND="cpu")["warnings"] == []


@needs_sysfs
def test_a_container_without_a_gpu_only_gets_a_note(machine):
    machine.plug_in("nvidia")
    machine.write("/proc/self/mounts", "tmpfs /dev tmpfs rw 0 0")
    assert machine.load("strict=True")["warnings"] == []
    assert "which this process was not given" in machine.cli("doctor").stdout


def test_a_device_that_its_driver_calls_a_cpu_is_not_taken_for_a_gpu(machine, fakes):
    fakes.install(machine, "vulkan", "A new renderer,gpu,,64000000")
    assert machine.load()["selected"]["name"] == "VULKAN0"
    machine.env["STAND_IN_RENDERER"] = "A new renderer"
    report = machine.load()
    fell_back(report, "no_device", "A new renderer is not a GPU", backend="vulkan")
    assert len(report["devices"]) == 1
    assert machine.load("backend='vulkan'")["selected"]["emulated"]


def test_a_models_device_is_among_the_listed_ones(machine, fakes, tiny):
    fakes.install(machine)
    code = (
        "answer([llamawheel.devices().index(llamawheel.Model(sys.argv[1], device=n).device) for n in ('cuda', 'cpu')])"
    )
    assert machine.script(code, tiny) == [0, 1]


def test_one_card_is_listed_once_and_the_discrete_one_wins(machine, fakes):
    fakes.install(machine)
    fakes.install(machine, "vulkan", "Integrated,igpu,0000:00:02.0,64000000;Other words,gpu,00000000:01:00.0,1000000")
    assert [each["name"] for each in machine.load()["devices"]] == ["CUDA0", "VULKAN0", "CPU"]
    assert [each["name"] for each in machine.load("prefer='vulkan'")["devices"]] == ["VULKAN1", "VULKAN0", "CPU"]


@pytest.mark.parametrize("value", ["", "-1"])
def test_a_hidden_card_stays_hidden_through_vulkan(equipped, fakes, value):
    equipped.plug_in("nvidia")
    fakes.install(equipped)
    fakes.install(equipped, "vulkan", "A card,gpu,0000:01:00.0,1000000")
    equipped.env["CUDA_VISIBLE_DEVICES"] = value
    report = equipped.load()
    assert [each["name"] for each in report["devices"]] == ["CPU"]
    assert report["backends"]["cuda"]["status"] == report["backends"]["vulkan"]["status"] == "hidden"
    assert report["warnings"] == []
    assert "A card" not in equipped.cli("serve", "--list-devices").stdout


def test_prefer_exclude_force_and_strict(machine, fakes):
    fakes.install(machine, cards=f"{CARD},wrong")
    fakes.install(machine, "vulkan")
    assert machine.load("exclude=['CUDA', 'vulkan'], strict=True")["selected"]["name"] == "CPU"
    assert machine.load("prefer=['cpu'], strict=True")["selected"]["name"] == "CPU"
    assert machine.load("prefer=['cuda']")["selected"]["name"] == "VULKAN0"
    assert machine.load(LLAMAWHEEL_BACKEND="cuda")["selected"]["name"] == "CPU"
    for arguments, env in (("backend='cuda'", {}), ("strict=True", {}), ("", {"LLAMAWHEEL_STRICT": "1"})):
        error = machine.script(f"answer(failure(lambda: llamawheel.load({arguments})))", **env)
        assert error.startswith("DeviceError")
        assert "matmul" in error


def test_a_backend_that_is_ruled_out_is_not_even_probed(machine, fakes):
    fakes.install(machine)
    assert (
        machine.load(LLAMAWHEEL_BACKEND="cpu")["warnings"] == machine.load(LLAMAWHEEL_BACKEND="-cuda")["warnings"] == []
    )
    assert machine.openings() == []


def test_a_backends_own_cpu_device_is_used_only_when_it_is_named(machine, fakes):
    fakes.install(machine, "vulkan", cards="A Xeon (on the CPU),igpu,,1000000")
    fell_back(machine.load("prefer='vulkan'"), "no_device", "only if asked for by name", backend="vulkan")
    assert machine.load(LLAMAWHEEL_BACKEND="vulkan")["selected"]["name"] == "VULKAN0"

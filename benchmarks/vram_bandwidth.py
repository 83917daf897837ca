"""Prints the bytes per second at which the first NVIDIA GPU reads its VRAM: the best of five times 40 GiB."""

import ctypes
import sys
import time
from pathlib import Path

_BYTES = 2 << 30
_PASSES = 20
_THREADS, _BLOCK_BYTES = 256, 16384  # as in the kernel


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            sys.exit(f"error: {function} failed with status {status}")

    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), Path(__file__).with_name("read_vram.ptx").read_bytes())
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"read_vram")
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(_BYTES))
    call("cuMemsetD8_v2", memory, 0, ctypes.c_size_t(_BYTES))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))

    def time_passes() -> float:
        started = time.perf_counter()
        for _ in range(_PASSES):
            call("cuLaunchKernel", kernel, _BYTES // _BLOCK_BYTES, 1, 1, _THREADS, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
        return time.perf_counter() - started

    print(_PASSES * _BYTES / min(time_passes() for _ in range(5)))


if __name__ == "__main__":
    main()

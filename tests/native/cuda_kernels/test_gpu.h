// The GPU under test: emulator.cpp or real_gpu.cu. The host can read all of its memory.
#pragma once

#include <memory>

#include "gpu.h"

class TestGpu : public lw::Gpu {
  public:
    virtual ~TestGpu() = default;

    // Each is an allocation of its own, so that a sanitizer sees an access beyond it.
    virtual std::shared_ptr<void> allocate(size_t bytes) = 0;

    // Lets kernels use the host's memory while the result lives.
    virtual std::shared_ptr<void> map(void * memory, size_t bytes) = 0;

    virtual void finish() = 0;

    void * borrow_scratch(size_t bytes) override {
        finish();
        scratch = is_full ? nullptr : allocate(bytes);
        return scratch.get();
    }

    bool                  is_full = false;
    std::shared_ptr<void> scratch;
};

std::unique_ptr<TestGpu> open_gpu();

// All that the kernels need from their host. The backend, the tests and the benchmark each implement it.
#pragma once

#include <cstddef>

namespace lw {

struct Grid {
    int    x, y;
    int    threads;
    size_t shared_bytes;
};

class Gpu {
  public:
    int    sms;
    size_t shared_bytes_per_sm;

    // Whether the previous kernel holds just over half of every SM. It affects speed only. See plan_gemv.
    bool has_spacer = false;

    // Enqueues a kernel that takes one argument. It may start before the previous kernel has ended.
    virtual void launch(const void * kernel, const Grid & grid, void * argument) = 0;

    // Memory for the kernels of one op, aligned to 256 bytes. Null if too little VRAM is free.
    virtual void * borrow_scratch(size_t bytes) = 0;

    // The most shared memory that a block may take if `blocks` are to fit on one SM. The driver keeps 1 KiB of each.
    size_t share_sm(int blocks) const { return shared_bytes_per_sm/blocks - 1024; }

  protected:
    ~Gpu() = default;
};

}  // namespace lw

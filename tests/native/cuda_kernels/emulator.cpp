#include "emulator.h"

#include <ucontext.h>

#include <cstdlib>
#include <deque>
#include <utility>
#include <vector>

#include "test_gpu.h"

namespace emulator {
namespace {

constexpr int    max_threads = 1024;
constexpr size_t stack_bytes = 64 << 10;

enum class Stop { exchange, barrier, end };

struct Copy {
    void *       to;
    const void * from;
    int          bytes;
};

struct Thread {
    ucontext_t                    context;
    Stop                          stop;
    int                           exchanges;
    std::vector<Copy>             started;
    std::deque<std::vector<Copy>> committed;
    char                          stack[stack_bytes];
};

Thread                        threads[max_threads];
ucontext_t                    scheduler;
Offer                         offers[2][32];  // a lane may offer its next value before all have read the last
std::vector<uint4>            shared_memory;
const std::function<void()> * running_kernel;

void pause(Stop stop) {
    threads[threadIdx.x].stop = stop;
    swapcontext(&threads[threadIdx.x].context, &scheduler);
}

void run_thread() {
    (*running_kernel)();
    pause(Stop::end);
}

Stop run_warp(int warp) {
    const Thread & first = threads[32*warp];
    do {
        for (threadIdx.x = 32*warp; threadIdx.x < 32u*(warp + 1); threadIdx.x++) {
            swapcontext(&scheduler, &threads[threadIdx.x].context);
            GGML_ASSERT(threads[threadIdx.x].stop == first.stop && "the warp has diverged");
        }
    } while (first.stop == Stop::exchange);
    return first.stop;
}

void run_block(const lw::Grid & grid) {
    shared_memory = std::vector<uint4>((grid.shared_bytes + 15)/16, {~0u, ~0u, ~0u, ~0u});
    for (Thread * thread = threads; thread < threads + grid.threads; thread++) {
        getcontext(&thread->context);
        thread->context.uc_stack = {thread->stack, 0, stack_bytes};
        thread->exchanges        = 0;
        thread->committed.clear();
        makecontext(&thread->context, run_thread, 0);
    }
    for (Stop stop = Stop::barrier; stop == Stop::barrier;) {
        stop = run_warp(0);
        for (int warp = 1; warp < grid.threads/32; warp++) {
            GGML_ASSERT(run_warp(warp) == stop && "a warp has missed a barrier");
        }
    }
}

class EmulatedGpu final : public TestGpu {
  public:
    EmulatedGpu() {
        sms                 = 5;
        shared_bytes_per_sm = 228 << 10;  // Hopper's
    }

    void launch(const void *, const lw::Grid &, void *) override { GGML_ABORT("emulator.h runs the kernels itself"); }
    void finish() override {}

    std::shared_ptr<void> map(void *, size_t) override { return nullptr; }

    std::shared_ptr<void> allocate(size_t bytes) override {
        void * memory = nullptr;
        GGML_ASSERT(posix_memalign(&memory, 256, bytes) == 0);
        return {memory, free};
    }
};

}  // namespace

void run_grid(const lw::Grid & grid, const std::function<void()> & kernel) {
    running_kernel = &kernel;
    gridDim        = {uint32_t(grid.x), uint32_t(grid.y)};
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            run_block(grid);
        }
    }
}

const Offer * exchange(const void * value, size_t bytes) {
    Offer * lanes = offers[threads[threadIdx.x].exchanges++ % 2];
    memcpy(lanes[threadIdx.x % 32].bytes, value, bytes);
    pause(Stop::exchange);
    return lanes;
}

void wait_at_barrier() { pause(Stop::barrier); }

uint8_t * get_shared_memory() { return reinterpret_cast<uint8_t *>(shared_memory.data()); }

void start_copy(void * to, const void * from, int bytes) {
    GGML_ASSERT((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 == 0);
    GGML_ASSERT(to >= shared_memory.data() && to < shared_memory.data() + shared_memory.size());
    memset(to, 0xFF, 16);
    threads[threadIdx.x].started.push_back({to, from, bytes});
}

void commit_copies() { threads[threadIdx.x].committed.push_back(std::exchange(threads[threadIdx.x].started, {})); }

void finish_copies(size_t pending) {
    for (auto & groups = threads[threadIdx.x].committed; groups.size() > pending; groups.pop_front()) {
        for (const Copy & copy : groups.front()) {
            memset(copy.to, 0, 16);
            memcpy(copy.to, copy.from, copy.bytes);
        }
    }
}

}  // namespace emulator

std::unique_ptr<TestGpu> open_gpu() { return std::make_unique<emulator::EmulatedGpu>(); }

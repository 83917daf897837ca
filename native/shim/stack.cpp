#include "stack.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <new>
#include <optional>

#include "guard.h"

namespace {

struct Job {
    const std::function<void()> &body;
    std::optional<lw::Failure> error;
};
thread_local Job *current;

// An exception cannot unwind past the start of a stack.
void run_current() {
    Job &job = *current;
    try {
        job.body();
    } catch (...) {
        const auto status = static_cast<lw_status>(lw::Call::failed());
        job.error.emplace(lw_error(), status);
    }
}

}  // namespace

void lw::with_stack(size_t bytes, const std::function<void()> &body) {
    void *stack = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) {
        throw std::bad_alloc();
    }
    Job job{body, std::nullopt};
    current = &job;
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack.ss_sp = stack;
    callee.uc_stack.ss_size = bytes;
    callee.uc_link = &caller;
    makecontext(&callee, run_current, 0);
    swapcontext(&caller, &callee);
    current = nullptr;
    munmap(stack, bytes);
    if (job.error) {
        throw *job.error;
    }
}

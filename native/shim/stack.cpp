#include "stack.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <exception>
#include <new>

namespace {

struct Job {
    const std::function<void()> &body;
    std::exception_ptr error;
};
thread_local Job *current;

// An exception cannot unwind past the start of a stack.
void run_current() {
    Job &job = *current;
    try {
        job.body();
    } catch (...) {
        job.error = std::current_exception();
    }
}

}  // namespace

void lw::with_stack(size_t bytes, const std::function<void()> &body) {
    void *stack = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) {
        throw std::bad_alloc();
    }
    Job job{body, nullptr};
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
        std::rethrow_exception(job.error);
    }
}

#include "hooks.cuh"

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "launcher.cuh"
#include "match.h"

namespace {

constexpr size_t reserve_bytes = size_t(256) << 20;  // of VRAM, left for cuBLAS and for loading kernels
constexpr size_t small_bytes   = size_t(4) << 20;    // of scratch memory, which upstream's kernels would also take

// By default only on Hopper, where the gain was measured.
bool is_enabled(int device) {
    static const char * const setting = [] {
        const char * text = getenv("GGML_CUDA_LW_KERNELS");
        if (text && *text && strcmp(text, "0") != 0 && strcmp(text, "1") != 0) {
            GGML_LOG_WARN("GGML_CUDA_LW_KERNELS must be 0 or 1, not '%s'\n", text);
            return "";
        }
        return text ? text : "";
    }();
    const int cc = ggml_cuda_info().devices[device].cc;
    return ampere_mma_available(cc) && (*setting ? *setting == '1' : cc == GGML_CUDA_CC_HOPPER);
}

// The backend's current stream and pool, for one op.
class BackendGpu final : public lw::Gpu {
  public:
    explicit BackendGpu(ggml_backend_cuda_context & ctx) : ctx(ctx) {
        sms                 = ggml_cuda_info().devices[ctx.device].nsm;
        shared_bytes_per_sm = ggml_cuda_info().devices[ctx.device].smpbo + 1024;
    }

    void launch(const void * kernel, const lw::Grid & grid, void * argument) override {
#ifdef GGML_CUDA_USE_PDL
        const bool overlaps = ggml_cuda_kernel_can_use_pdl(kernel);
#else
        const bool overlaps = false;
#endif
        CUDA_CHECK(lw::launch_on_stream(ggml_cuda_get_device(), ctx.stream(), kernel, grid, argument, overlaps));
    }

    // The pool aborts when it cannot grow. The driver is asked only for a size above the largest that was granted.
    void * borrow_scratch(size_t bytes) override {
        if (bytes > std::max(small_bytes, ctx.lw_scratch_bytes)) {
            size_t free  = 0;
            size_t total = 0;
            CUDA_CHECK(cudaMemGetInfo(&free, &total));
            if (free < bytes + reserve_bytes) {
                return nullptr;
            }
            ctx.lw_scratch_bytes = bytes;
        }
        return scratch.alloc(ctx.pool(), bytes);
    }

  private:
    ggml_backend_cuda_context & ctx;
    ggml_cuda_pool_alloc<char>  scratch;
};

void log_first_use(lw::Kernel kernel) {
    static std::atomic<unsigned> logged;
    const unsigned bit = 1u << int(kernel);
    if (!(logged.fetch_or(bit) & bit)) {
        GGML_LOG_INFO("llamawheel's CUDA kernel %s is in use\n", lw::get_name(kernel));
    }
}

}  // namespace

int ggml_cuda_lw_compute(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first) {
    if (!is_enabled(ctx.device)) {
        return 0;
    }
    thread_local bool has_spacer = false;

    BackendGpu gpu(ctx);
    gpu.has_spacer = has_spacer;
    lw::Cursor       cursor(graph, first);
    const lw::Kernel kernel = lw::run_nodes(gpu, cursor);
    has_spacer = kernel == lw::Kernel::gemv && gpu.has_spacer;
    if (kernel != lw::Kernel::none) {
        log_first_use(kernel);
    }
    return cursor.get_end() - first;
}

void ggml_cuda_lw_reorder(const ggml_backend_cuda_context & ctx, ggml_cgraph * graph) {
    if (is_enabled(ctx.device)) {
        lw::gather_matmuls(graph);
    }
}

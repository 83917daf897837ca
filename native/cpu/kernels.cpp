// The hooks of kernels.h, which dispatch to the ops of operations.h. A variant without AVX2 declines every node.
#include "kernels.h"

#include <cstdlib>
#include <cstring>

#include "ggml-impl.h"
#include "operations.h"

#ifdef __AVX2__

namespace {

// The environment variable GGML_CPU_LW_KERNELS=0 leaves every node to upstream.
bool is_enabled() {
    static const bool enabled = [] {
        const char *setting = std::getenv("GGML_CPU_LW_KERNELS");
        return !setting || std::strcmp(setting, "0") != 0;
    }();
    return enabled;
}

struct Operation {
    size_t (*get_work_size)(const ggml_tensor *, int);
    void (*compute)(const ggml_compute_params *, ggml_tensor *);
};

// Both are null for a node that is left to upstream.
Operation find_operation(const ggml_tensor *node) {
    switch (is_enabled() ? node->op : GGML_OP_NONE) {
    case GGML_OP_MUL_MAT:
        if (const int32_t hint = ggml_get_op_params_i32(node, 1); hint != GGML_HINT_NONE) {
            return hint == GGML_HINT_SRC0_IS_HADAMARD ? Operation{lw::hadamard_work_size, lw::compute_hadamard} : Operation{};
        }
        if (node->src[0]->type == GGML_TYPE_BF16) {
            return {lw::mul_mat_bf16_work_size, lw::compute_mul_mat_bf16};
        }
        return {lw::mul_mat_work_size, lw::compute_mul_mat};
    case GGML_OP_MUL_MAT_ID: return {lw::mul_mat_id_work_size, lw::compute_mul_mat_id};
    case GGML_OP_ROPE: return {lw::rope_work_size, lw::compute_rope};
    case GGML_OP_FLASH_ATTN_EXT: return {lw::flash_attn_work_size, lw::compute_flash_attn};
    default: return {};
    }
}

}  // namespace

bool lw_kernels_take_weights(const ggml_tensor *node) {
    const bool is_matmul = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    return is_enabled() && is_matmul && lw::supports_weights(node);
}

size_t lw_kernels_work_size(const ggml_tensor *node, int threads) {
    const Operation operation = find_operation(node);
    return operation.get_work_size ? operation.get_work_size(node, threads) : 0;
}

bool lw_kernels_compute(const ggml_compute_params *params, ggml_tensor *node) {
    // test-backend-ops sets use_ref to get the reference results that it compares these kernels with.
    const size_t work_size = params->use_ref ? 0 : lw_kernels_work_size(node, params->nth);
    if (work_size == 0 || work_size > params->wsize) {
        return false;
    }
    find_operation(node).compute(params, node);
    return true;
}

bool lw_kernels_compute_scaled_norm(const ggml_compute_params *params, const ggml_tensor *norm, const ggml_tensor *weights,
                                    ggml_tensor *product) {
    if (!is_enabled() || !lw::supports_scaled_norm(norm, weights, product)) {
        return false;
    }
    lw::compute_scaled_norm(params, norm, weights, product);
    return true;
}

#else

bool lw_kernels_take_weights(const ggml_tensor *) { return false; }
size_t lw_kernels_work_size(const ggml_tensor *, int) { return 0; }
bool lw_kernels_compute(const ggml_compute_params *, ggml_tensor *) { return false; }
bool lw_kernels_compute_scaled_norm(const ggml_compute_params *, const ggml_tensor *, const ggml_tensor *, ggml_tensor *) {
    return false;
}

#endif

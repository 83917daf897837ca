#include "weights.h"

#include <algorithm>
#include <cstdlib>

#include "ggml-backend.h"

namespace lw {
namespace {

int knob(const char * name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }  // TUNING

// Enough nodes to get from one matmul of a layer to the next but one.
constexpr int look_ahead_nodes = 48;

// The dense matmuls that come next, in order.
std::vector<const ggml_tensor *> list_later_matmuls(const Cursor & cursor) {
    std::vector<const ggml_tensor *> found;
    for (int distance = 0; distance < std::min(look_ahead_nodes, cursor.count_left()); distance++) {
        const ggml_tensor * node = cursor.look_ahead(distance);
        if (node->op == GGML_OP_MUL_MAT_ID) {
            break;
        }
        if (node->op == GGML_OP_MUL_MAT && is_constant(node->src[0]) && is_aligned(node->src[0])) {
            found.push_back(node);
        }
    }
    found.resize(std::min<size_t>(found.size(), Matmul::max_prefetches));
    return found;
}

Prefetch describe_start(const ggml_tensor * weights, size_t bytes, size_t expert_stride) {
    return {static_cast<const uint8_t *>(weights->data), uint32_t(bytes/16*16), uint32_t(expert_stride)};
}

// The chosen experts' next matrix, if that comes next.
void prefetch_experts(Matmul & op, const ggml_tensor * ids, Cursor cursor, size_t budget) {
    const ggml_tensor * node = cursor.take(GGML_OP_MUL_MAT_ID);
    if (!node || node->src[2] != ids) {
        return;
    }
    const ggml_tensor * weights = node->src[0];
    if (is_aligned(weights) && weights->nb[2] % 16 == 0 && weights->ne[2] == op.routing.experts && ggml_is_contiguous(weights)) {
        op.prefetches[0] = describe_start(weights, std::min<size_t>(weights->nb[2], budget/ggml_nelements(ids)), weights->nb[2]);
    }
}

}  // namespace

std::optional<WeightType> find_weight_type(const ggml_tensor * weights) {
    switch (weights->type) {
        case GGML_TYPE_Q4_0:  return WeightType::q4_0;
        case GGML_TYPE_Q8_0:  return WeightType::q8_0;
        case GGML_TYPE_Q4_K:  return WeightType::q4_K;
        case GGML_TYPE_Q5_K:  return WeightType::q5_K;
        case GGML_TYPE_Q6_K:  return WeightType::q6_K;
        case GGML_TYPE_MXFP4: return WeightType::mxfp4;
        default:              return std::nullopt;
    }
}

bool is_constant(const ggml_tensor * weights) {
    return weights->op == GGML_OP_NONE && weights->buffer &&
        ggml_backend_buffer_get_usage(weights->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

// Matmuls of one input run together, and each from its first row on, so they share the budget by their sizes.
void choose_prefetches(Matmul & op, const ggml_tensor * ids, const Cursor & cursor) {
    size_t budget = size_t(knob("LW_PREFETCH", 0)) << 20;
    if (ids) {
        prefetch_experts(op, ids, cursor, budget);
        return;
    }
    const std::vector<const ggml_tensor *> later = list_later_matmuls(cursor);
    for (size_t first = 0, end = 0; first < later.size(); first = end) {
        size_t bytes = 0;
        for (; end < later.size() && later[end]->src[1] == later[first]->src[1]; end++) {
            bytes += ggml_nbytes(later[end]->src[0]);
        }
        const size_t taken = std::min(budget, bytes);
        for (size_t i = first; i < end && taken > 0; i++) {
            op.prefetches[i] = describe_start(later[i]->src[0], ggml_nbytes(later[i]->src[0])*taken/bytes, 0);
        }
        budget -= taken;
    }
}

}  // namespace lw

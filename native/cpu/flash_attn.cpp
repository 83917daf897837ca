// GGML_OP_FLASH_ATTN_EXT with F32 queries and a KV cache in F16, Q8_0 or Q4_0.
//
// Formula: result = softmax(scale * Q K^T + mask) V. The softmax is online: keys are taken a few at a time, and
//   logits  = scale * q . k + mask, or with a soft cap, cap * tanh(scale * q . k / cap) + mask
//   new_max = max(max, logits)
//   rescale = exp(max - new_max)
//   weights = exp(logits - new_max)
//   sum     = rescale * sum + the sum of the weights
//   output  = rescale * output + weights V
// The result is output / sum, or 0 for a query whose keys are all masked. An attention sink adds only to the sum.
//
// Layout: ggml's own; flash_attn_operands.h lists the tensors. The work buffer holds each thread's scratch.
//
// Loop nest: a group is the queries that share a KV head. By their number, over all positions and heads:
//   fewer than a tile (decode):   parallel for each segment of keys:             flash_attn_decode.h
//   otherwise (prefill):          parallel for each group and tile of queries:   flash_attn_tile.h
//
// flash_attn_stretch.h and flash_attn_tile.h give the inner loops and register budgets.
#include "flash_attn_decode.h"
#include "flash_attn_tile.h"
#include "operations.h"

namespace lw {
namespace {

bool supports_kv(const ggml_tensor *cache) {
    return dispatch_kv_type(cache->type, [](auto) {}) && cache->nb[0] == ggml_type_size(cache->type) &&
           !ggml_is_empty(cache) && cache->ne[0] % kv_step == 0 && cache->ne[0] <= max_head_size;
}

// In each group.
int64_t count_queries(const ggml_tensor *node) {
    return node->src[0]->ne[1] * (node->src[0]->ne[2] / node->src[1]->ne[2]);
}

// The decode kernel needs one mask for all heads.
bool is_decode(const ggml_tensor *node) {
    const ggml_tensor *mask = node->src[3];
    return count_queries(node) < tile_queries && (!mask || mask->ne[2] == 1);
}

}  // namespace

size_t flash_attn_work_size(const ggml_tensor *node, int threads) {
    const ggml_tensor *q = node->src[0];
    const ggml_tensor *k = node->src[1];
    const ggml_tensor *v = node->src[2];
    const ggml_tensor *mask = node->src[3];
    const bool is_supported = node->type == GGML_TYPE_F32 &&
                              q->type == GGML_TYPE_F32 && q->nb[0] == sizeof(float) &&
                              supports_kv(k) && supports_kv(v) && k->ne[2] == v->ne[2] &&
                              (!mask || (mask->type == GGML_TYPE_F16 && mask->nb[0] == sizeof(uint16_t))) &&
                              !node->src[5] &&                       // no table of KV rows
                              ggml_get_op_params_f32(node, 1) == 0;  // no ALiBi
    if (!is_supported) {
        return 0;
    }
    return cache_line + (is_decode(node) ? DecodeAttention(node).count_work_bytes(threads) : threads * sizeof(TileScratch));
}

void compute_flash_attn(const ggml_compute_params *params, ggml_tensor *node) {
    if (is_decode(node)) {
        DecodeAttention(node).compute(params);
        return;
    }

    const int64_t groups = node->src[1]->ne[2] * node->src[0]->ne[3];
    const int64_t queries = count_queries(node);
    TileScratch &scratch = reinterpret_cast<TileScratch *>(align_work_buffer(params))[params->ith];
    const int64_t tiles = ceil_div(queries, tile_queries);
    parallel_for(params, groups * tiles, [&](int64_t chunk) {
        // Under a causal mask later queries see more keys. They go first, so that the threads finish together.
        const int64_t first = (tiles - 1 - chunk % tiles) * tile_queries;
        TileAttention(node, chunk / tiles)
            .attend_tile(scratch, first, static_cast<int>(min(tile_queries, queries - first)));
    });
}

}  // namespace lw

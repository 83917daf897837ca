// Where flash attention finds its operands. In ggml's order of dimensions, the contiguous one first:
//
//   q        F32   [K head size, positions, heads, sequences]
//   k              [K head size, keys, KV heads, sequences]
//   v              [V head size, keys, KV heads, sequences]
//   mask     F16   [keys, positions, heads, sequences], optional
//   sinks    F32   [heads], optional
//   result   F32   [V head size, heads, positions, sequences]
//
// kv_cache.h has the types of k and v. They may be broadcast over sequences, and the mask over heads and sequences.
#pragma once

#include <cmath>

#include "ggml-impl.h"
#include "kv_cache.h"
#include "parallel.h"

namespace lw {
namespace {

constexpr int max_head_size = 256;
constexpr uint16_t f16_minus_infinity = 0xfc00;  // in the mask, a key that the query must not see
constexpr float initial_max = -3e38f;            // finite, because a masked logit minus -inf would be NaN

// A group is the query heads that share a KV head, as in grouped-query attention (GQA).
class Attention {
  protected:
    explicit Attention(const ggml_tensor *node)
        : node(node),
          q(node->src[0]),
          k(node->src[1]),
          v(node->src[2]),
          mask(node->src[3]),
          sinks(node->src[4]),
          heads_per_group(q->ne[2] / k->ne[2]),
          k_head_size(static_cast<int>(k->ne[0])),
          v_head_size(static_cast<int>(v->ne[0])),
          scale(ggml_get_op_params_f32(node, 0)),
          soft_cap(ggml_get_op_params_f32(node, 2)) {}

    const ggml_tensor *node, *q, *k, *v, *mask, *sinks;
    const int64_t heads_per_group;
    const int k_head_size, v_head_size;
    const float scale;
    const float soft_cap;  // 0 for none

    template <typename T> static T *get_row(const ggml_tensor *tensor, int64_t i1, int64_t i2, int64_t i3) {
        char *data = static_cast<char *>(tensor->data);
        return reinterpret_cast<T *>(data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3]);
    }

    const char *get_kv_rows(const ggml_tensor *cache, int64_t kv_head, int64_t sequence) const {
        return get_row<char>(cache, 0, kv_head, sequence / (q->ne[3] / cache->ne[3]));
    }

    const uint16_t *get_mask_row(int64_t position, int64_t head, int64_t sequence) const {
        return mask ? get_row<uint16_t>(mask, position, head % mask->ne[2], sequence % mask->ne[3]) : nullptr;
    }

    // A sink is one more logit, which has no value.
    float get_sink(int64_t head) const { return sinks ? static_cast<const float *>(sinks->data)[head] : -INFINITY; }

    LW_INLINE Floats cap_logits(Floats logits) const {
        return soft_cap == 0 ? logits : vtanh(logits * (1 / soft_cap)) * soft_cap;
    }
};

}  // namespace
}  // namespace lw

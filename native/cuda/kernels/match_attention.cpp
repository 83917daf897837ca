// The pattern of run_attention: one FLASH_ATTN_EXT, with one token for each sequence.
#include "match.h"

namespace lw {
namespace {

bool has_aligned_rows(const ggml_tensor * tensor) {
    return is_aligned(tensor) && tensor->nb[0] == ggml_type_size(tensor->type) &&
        (tensor->nb[1] | tensor->nb[2] | tensor->nb[3]) % 16 == 0;
}

// One for all sequences has no stride.
size_t get_sequence_stride(const ggml_tensor * tensor) {
    return tensor->ne[3] == 1 ? 0 : tensor->nb[3];
}

bool suits(const ggml_tensor * node) {
    const ggml_tensor * q = node->src[0], * k = node->src[1], * v = node->src[2];
    const ggml_tensor * mask = node->src[3], * rows = node->src[5];
    const auto covers_sequences = [&](const ggml_tensor * tensor) { return tensor->ne[3] == 1 || tensor->ne[3] == q->ne[3]; };
    const bool has_alibi = ggml_get_op_params_f32(node, 1) != 0;
    return q->type == GGML_TYPE_F32 && has_aligned_rows(q) && (q->ne[0] == 64 || q->ne[0] == 128) && q->ne[1] == 1 &&
        q->ne[3] <= max_decode_tokens && !has_alibi && is_contiguous_f32(node) &&
        k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16 && has_aligned_rows(k) && has_aligned_rows(v) &&
        ggml_are_same_shape(k, v) && covers_sequences(k) &&
        mask && mask->type == GGML_TYPE_F16 && ggml_is_contiguous(mask) && mask->ne[2] == 1 && covers_sequences(mask) &&
        (!rows || ggml_is_contiguous(rows));
}

CacheView describe_cache(const ggml_tensor * cache) {
    return {static_cast<const uint8_t *>(cache->data), cache->nb[1], cache->nb[2], get_sequence_stride(cache)};
}

}  // namespace

Kernel run_attention_node(Gpu & gpu, Cursor & cursor) {
    const ggml_tensor * node = cursor.take(GGML_OP_FLASH_ATTN_EXT);
    if (!node || !suits(node)) {
        return Kernel::none;
    }
    const ggml_tensor * q = node->src[0], * k = node->src[1], * v = node->src[2];
    const ggml_tensor * mask = node->src[3], * sinks = node->src[4], * rows = node->src[5];
    Attention op{};
    op.head_size         = int(q->ne[0]);
    op.heads             = int(q->ne[2]);
    op.kv_heads          = int(k->ne[2]);
    op.sequences         = int(q->ne[3]);
    op.keys              = int(rows ? rows->ne[0] : k->ne[1]);
    op.q                 = static_cast<const float *>(q->data);
    op.q_head_stride     = q->nb[2]/sizeof(float);
    op.q_sequence_stride = q->nb[3]/sizeof(float);
    op.k                 = describe_cache(k);
    op.v                 = describe_cache(v);
    op.mask              = static_cast<const uint16_t *>(mask->data);
    op.mask_stride       = get_sequence_stride(mask)/sizeof(uint16_t);
    op.rows              = rows ? static_cast<const int32_t *>(rows->data) : nullptr;
    op.rows_stride       = op.keys;
    op.sinks             = sinks ? static_cast<const float *>(sinks->data) : nullptr;
    op.scale             = ggml_get_op_params_f32(node, 0);
    op.soft_cap          = ggml_get_op_params_f32(node, 2);
    op.output            = static_cast<float *>(node->data);
    return run_attention(gpu, op) ? Kernel::attention : Kernel::none;
}

}  // namespace lw

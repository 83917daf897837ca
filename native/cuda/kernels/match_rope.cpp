// The pattern of run_rope_and_store:
//
//   [RMS_NORM MUL] ROPE of Q   [RMS_NORM MUL] ROPE of K   SET_ROWS of K   SET_ROWS of V
#include <cmath>
#include <cstring>

#include "match.h"

namespace lw {
namespace {

// The indices of ROPE's parameters.
enum RopeParameter {
    dimensions = 1, mode = 2, training_context = 4, base = 5, interpolation = 6, extrapolation = 7, magnitude = 8,
    beta_fast = 9, beta_slow = 10, first_dimension = 15,
};

struct Rotated {
    NormNodes           norm;
    const ggml_tensor * rope;  // null if the nodes do not match

    const ggml_tensor * get_input() const { return norm.result ? norm.input : rope->src[0]; }
};

bool has_packed_heads(const ggml_tensor * heads) {
    return heads->type == GGML_TYPE_F32 && heads->nb[0] == sizeof(float) && heads->nb[1] == heads->ne[0]*sizeof(float);
}

Rotated take_rotated(Cursor & cursor) {
    const NormNodes norm = take_norm(cursor);
    const Rotated   rotated{norm, cursor.take(GGML_OP_ROPE)};
    const ggml_tensor * rope = rotated.rope;
    if (!rope || (norm.result && (rope->src[0] != norm.result || !cursor.is_private(norm.result)))) {
        return {};
    }
    const int  kind  = ggml_get_op_params_i32(rope, mode);
    const bool suits = (kind == GGML_ROPE_TYPE_NORMAL || kind == GGML_ROPE_TYPE_NEOX) &&
        ggml_get_op_params_i32(rope, first_dimension) == 0 && has_packed_heads(rotated.get_input()) && is_contiguous_f32(rope) &&
        rope->ne[0] % 2 == 0 && rope->ne[0] <= RopeAndStore::max_head_size &&
            rope->ne[2] <= RopeAndStore::max_tokens && rope->ne[3] == 1;
    return suits ? rotated : Rotated{};
}

bool rotate_alike(const ggml_tensor * a, const ggml_tensor * b) {
    return a->src[1] == b->src[1] && a->src[2] == b->src[2] && a->ne[0] == b->ne[0] &&
        memcmp(a->op_params, b->op_params, sizeof(a->op_params)) == 0;
}

// Whether it writes one row of whole heads for each token, to an F16 cache.
bool suits_store(const ggml_tensor * store, const ggml_tensor * rope) {
    const ggml_tensor * values = store->src[0];
    const ggml_tensor * rows   = store->src[1];
    return store->type == GGML_TYPE_F16 && store->nb[0] == sizeof(uint16_t) && ggml_is_matrix(store) &&
        values->type == GGML_TYPE_F32 && values->nb[0] == sizeof(float) && values->ne[0] % rope->ne[0] == 0 &&
        values->ne[1] == rope->ne[2] && rows->type == GGML_TYPE_I64 && ggml_is_contiguous(rows);
}

// Only Q may be written in place. K and V must not be results of this kernel, which would lie in one of its outputs.
bool has_race(const Rotated & q, const Rotated & k, const ggml_tensor * k_store, const ggml_tensor * v_store) {
    const ggml_tensor * const inputs[] = {k.get_input(), v_store->src[0], q.norm.weights, k.norm.weights, q.rope->src[1],
                                          q.rope->src[2], k_store->src[1], v_store->src[1]};
    for (const ggml_tensor * output : {q.rope, k_store, v_store}) {
        for (const ggml_tensor * input : inputs) {
            if (input && overlap(output, input)) {
                return true;
            }
        }
        if (overlap(output, q.get_input()) && !(output == q.rope && coincide(output, q.get_input()))) {
            return true;
        }
    }
    return overlap(k_store, v_store);
}

Heads describe_heads(const Rotated & rotated) {
    const ggml_tensor * input = rotated.get_input();
    return {static_cast<const float *>(input->data), int(input->ne[1]), int(input->nb[2]/sizeof(float)), rotated.norm.describe()};
}

CacheRows describe_rows(const ggml_tensor * store) {
    return {static_cast<uint16_t *>(store->data), store->nb[1]/sizeof(uint16_t),
        static_cast<const int64_t *>(store->src[1]->data)};
}

Rotation describe_rotation(const ggml_tensor * rope) {
    const auto get = [&](RopeParameter parameter) { return ggml_get_op_params_f32(rope, parameter); };
    Rotation rotation{};
    rotation.positions          = static_cast<const int32_t *>(rope->src[1]->data);
    rotation.frequency_divisors = rope->src[2] ? static_cast<const float *>(rope->src[2]->data) : nullptr;
    rotation.dimensions         = ggml_get_op_params_i32(rope, dimensions);
    rotation.is_neox            = ggml_get_op_params_i32(rope, mode) == GGML_ROPE_TYPE_NEOX;
    rotation.frequency_ratio    = powf(get(base), -2.0f/rotation.dimensions);
    rotation.interpolation      = get(interpolation);
    rotation.extrapolation      = get(extrapolation);
    rotation.magnitude          = get(magnitude);
    if (rotation.extrapolation != 0) {
        float ramp[2];
        ggml_rope_yarn_corr_dims(rotation.dimensions, ggml_get_op_params_i32(rope, training_context), get(base),
                                 get(beta_fast), get(beta_slow), ggml_rope_get_truncate(rope), ramp);
        rotation.ramp_start = ramp[0];
        rotation.ramp_end   = ramp[1];
        rotation.magnitude *= 1 + 0.1f*logf(1/rotation.interpolation);
    }
    return rotation;
}

}  // namespace

Kernel run_rope_nodes(Gpu & gpu, Cursor & cursor) {
    const Rotated       q       = take_rotated(cursor);
    const Rotated       k       = q.rope ? take_rotated(cursor) : Rotated{};
    const ggml_tensor * k_store = k.rope ? cursor.take(GGML_OP_SET_ROWS) : nullptr;
    const ggml_tensor * v_store = k_store ? cursor.take(GGML_OP_SET_ROWS) : nullptr;
    if (!v_store || !rotate_alike(q.rope, k.rope) || !suits_store(k_store, k.rope) || !suits_store(v_store, k.rope) ||
        !cursor.is_private_reshape(k_store->src[0], k.rope) || has_race(q, k, k_store, v_store)) {
        return Kernel::none;
    }
    const ggml_tensor * v = v_store->src[0];
    RopeAndStore op{};
    op.tokens    = int(q.rope->ne[2]);
    op.head_size = int(q.rope->ne[0]);
    op.q         = describe_heads(q);
    op.k         = describe_heads(k);
    op.v         = {static_cast<const float *>(v->data), int(v->ne[0]/op.head_size), int(v->nb[1]/sizeof(float)), {}};
    op.rotation  = describe_rotation(q.rope);
    op.q_output  = static_cast<float *>(q.rope->data);
    op.k_cache   = describe_rows(k_store);
    op.v_cache   = describe_rows(v_store);
    run_rope_and_store(gpu, op);
    return Kernel::rope_and_store;
}

}  // namespace lw

// All that lies between the Q, K and V matmuls and attention, in one launch.
//
// A warp takes one head of one token, and each lane up to four pairs of its values:
//   Q   RMS norm, if there is one; RoPE; F32 to the output
//   K   the same; F16 to the KV cache
//   V   F16 to the KV cache
#include <cmath>

#include "ops.h"
#include "warp.cuh"

namespace lw {
namespace {

constexpr int warps      = 4;
constexpr int lane_pairs = RopeAndStore::max_head_size/2/warp_size;

// Where the two values of a pair are in a head.
LW_INLINE int2 locate_pair(const Rotation & rotation, int pair) {
    const int rotated_pairs = rotation.dimensions/2;
    return rotation.is_neox && pair < rotated_pairs ? int2{pair, pair + rotated_pairs} : int2{2*pair, 2*pair + 1};
}

LW_INLINE float2 rotate_pair(const Rotation & rotation, int position, int pair, float2 values) {
    const float divisor  = rotation.frequency_divisors ? rotation.frequency_divisors[pair] : 1.0f;
    const float unscaled = position*powf(rotation.frequency_ratio, float(pair))/divisor;
    const float progress = (pair - rotation.ramp_start)/fmaxf(0.001f, rotation.ramp_end - rotation.ramp_start);
    const float mix      = (1 - fminf(1, fmaxf(0, progress)))*rotation.extrapolation;
    const float angle    = rotation.interpolation*unscaled*(1 - mix) + unscaled*mix;
    const float cosine   = cosf(angle)*rotation.magnitude;
    const float sine     = sinf(angle)*rotation.magnitude;
    return {values.x*cosine - values.y*sine, values.x*sine + values.y*cosine};
}

__global__ void __launch_bounds__(warps*warp_size) rope_and_store(LW_ARGUMENT RopeAndStore op) {
    const int  index = blockIdx.x*warps + get_warp();
    const int  token = blockIdx.y;
    const bool is_q  = index < op.q.count;
    const bool is_v  = index >= op.q.count + op.k.count;
    const int  head  = index - (is_q ? 0 : is_v ? op.q.count + op.k.count : op.q.count);
    const Heads &     heads = is_q ? op.q : is_v ? op.v : op.k;
    const CacheRows & cache = is_v ? op.v_cache : op.k_cache;

    if (heads.norm.weights && 32*get_lane() < op.head_size) {
        prefetch_line_to_l2(heads.norm.weights + 32*get_lane());
    }
    start_next_kernel();  // this one is too short to hide a launch
    wait_for_previous_kernel();
    if (head >= heads.count) {
        return;
    }

    const float * input    = heads.values + size_t(token)*heads.token_stride + head*op.head_size;
    const int     position = op.rotation.positions[token];
    const int64_t row      = cache.rows[token];
    float2        values[lane_pairs] = {};
    float         squares            = 0;
#pragma unroll
    for (int i = 0; i < lane_pairs; i++) {
        const int pair = i*warp_size + get_lane();
        if (2*pair < op.head_size) {
            const int2 at = locate_pair(op.rotation, pair);
            values[i] = {input[at.x], input[at.y]};
            squares += values[i].x*values[i].x + values[i].y*values[i].y;
            if (heads.norm.weights) {
                values[i] = {values[i].x*heads.norm.weights[at.x], values[i].y*heads.norm.weights[at.y]};
            }
        }
    }
    const float scale = heads.norm.weights ? 1/sqrtf(sum_lanes(squares)/op.head_size + heads.norm.epsilon) : 1.0f;

#pragma unroll
    for (int i = 0; i < lane_pairs; i++) {
        const int pair = i*warp_size + get_lane();
        if (2*pair >= op.head_size) {
            break;
        }
        const int2 at     = locate_pair(op.rotation, pair);
        float2     result = {values[i].x*scale, values[i].y*scale};
        if (!is_v && 2*pair < op.rotation.dimensions) {
            result = rotate_pair(op.rotation, position, pair, result);
        }
        if (is_q) {
            float * output = op.q_output + (size_t(token)*heads.count + head)*op.head_size;
            output[at.x] = result.x;
            output[at.y] = result.y;
        } else {
            uint16_t *     output = cache.cache + row*cache.row_stride + head*op.head_size;
            const uint32_t halves = pack_f16(result.x, result.y);
            output[at.x] = uint16_t(halves);
            output[at.y] = uint16_t(halves >> 16);
        }
    }
}

}  // namespace

void run_rope_and_store(Gpu & gpu, const RopeAndStore & op) {
    const int heads = op.q.count + op.k.count + op.v.count;
    launch(gpu, rope_and_store, {divide_up(heads, warps), op.tokens, warps*warp_size, 0}, op);
}

}  // namespace lw

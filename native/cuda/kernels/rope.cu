// All that lies between the Q, K and V matmuls and attention, in one launch.
//
// A warp takes one head of one token, or in prefill four that share their angles. Each lane has up to four pairs of a head:
//   Q   RMS norm, if there is one; RoPE; F32 to the output
//   K   the same; F16 to the KV cache
//   V   F16 to the KV cache
#include <cmath>

#include "ops.h"
#include "warp.cuh"

namespace lw {
namespace {

constexpr int warps         = 4;
constexpr int prefill_heads = 4;
constexpr int lane_pairs    = RopeAndStore::max_head_size/2/warp_size;

// Where the two values of a pair are in a head.
LW_INLINE int2 locate_pair(const Rotation & rotation, int pair) {
    const int rotated_pairs = rotation.dimensions/2;
    return rotation.is_neox && pair < rotated_pairs ? int2{pair, pair + rotated_pairs} : int2{2*pair, 2*pair + 1};
}

// The cosine and the sine, times the magnitude.
LW_INLINE float2 compute_turn(const Rotation & rotation, int position, int pair) {
    const float divisor  = rotation.frequency_divisors ? rotation.frequency_divisors[pair] : 1.0f;
    const float unscaled = position*powf(rotation.frequency_ratio, float(pair))/divisor;
    const float progress = (pair - rotation.ramp_start)/fmaxf(0.001f, rotation.ramp_end - rotation.ramp_start);
    const float mix      = (1 - fminf(1, fmaxf(0, progress)))*rotation.extrapolation;
    const float angle    = rotation.interpolation*unscaled*(1 - mix) + unscaled*mix;
    return {cosf(angle)*rotation.magnitude, sinf(angle)*rotation.magnitude};
}

template <int warp_heads> __global__ void __launch_bounds__(warps*warp_size) rope_and_store(LW_ARGUMENT RopeAndStore op) {
    const int  q_warps = divide_up(op.q.count, warp_heads), k_warps = divide_up(op.k.count, warp_heads);
    const int  index   = blockIdx.x*warps + get_warp();
    const int  token   = blockIdx.y;
    const bool is_q    = index < q_warps;
    const bool is_v    = index >= q_warps + k_warps;
    const int  first   = (index - (is_q ? 0 : is_v ? q_warps + k_warps : q_warps))*warp_heads;
    const Heads &     heads = is_q ? op.q : is_v ? op.v : op.k;
    const CacheRows & cache = is_v ? op.v_cache : op.k_cache;
    const RmsNorm     norm  = heads.norm;
    const int         count = take_min(warp_heads, heads.count - first);

    if (norm.weights && 32*get_lane() < op.head_size) {
        prefetch_line_to_l2(norm.weights + 32*get_lane());
    }
    start_next_kernel();  // this one is too short to hide a launch
    wait_for_previous_kernel();
    if (count <= 0) {
        return;
    }

    // All reads come before the first use of any.
    const float * input    = heads.values + size_t(token)*heads.token_stride + first*op.head_size;
    const int     position = op.rotation.positions[token];
    const int64_t row      = cache.rows[token];
    float2        values[warp_heads][lane_pairs] = {}, weights[lane_pairs];
#pragma unroll
    for (int i = 0; i < lane_pairs; i++) {
        const int  pair = i*warp_size + get_lane();
        const int2 at   = locate_pair(op.rotation, pair);
        if (2*pair < op.head_size) {
            weights[i] = norm.weights ? float2{norm.weights[at.x], norm.weights[at.y]} : float2{1, 1};
#pragma unroll
            for (int head = 0; head < warp_heads; head++) {
                const float * source = input + take_min(head, count - 1)*op.head_size;
                values[head][i] = {source[at.x], source[at.y]};
            }
        }
    }
    float scales[warp_heads];
#pragma unroll
    for (int head = 0; head < warp_heads; head++) {
        float squares = 0;
#pragma unroll
        for (const float2 & two : values[head]) {
            squares += two.x*two.x + two.y*two.y;
        }
        scales[head] = norm.weights ? 1/sqrtf(sum_lanes(squares)/op.head_size + norm.epsilon) : 1.0f;
    }

    float *    q_output = op.q_output + (size_t(token)*heads.count + first)*op.head_size;
    uint16_t * stored   = cache.cache + row*cache.row_stride + first*op.head_size;
#pragma unroll
    for (int i = 0; i < lane_pairs; i++) {
        const int pair = i*warp_size + get_lane();
        if (2*pair >= op.head_size) {
            break;
        }
        const int2   at   = locate_pair(op.rotation, pair);
        const float2 turn = !is_v && 2*pair < op.rotation.dimensions ? compute_turn(op.rotation, position, pair) : float2{1, 0};
#pragma unroll
        for (int head = 0; head < warp_heads; head++) {
            const float  x = values[head][i].x*weights[i].x*scales[head], y = values[head][i].y*weights[i].y*scales[head];
            const float2 result{x*turn.x - y*turn.y, x*turn.y + y*turn.x};
            if (head < count && is_q) {
                q_output[head*op.head_size + at.x] = result.x;
                q_output[head*op.head_size + at.y] = result.y;
            } else if (head < count) {
                const uint32_t halves = pack_f16(result.x, result.y);
                stored[head*op.head_size + at.x] = uint16_t(halves);
                stored[head*op.head_size + at.y] = uint16_t(halves >> 16);
            }
        }
    }
}

}  // namespace

void run_rope_and_store(Gpu & gpu, const RopeAndStore & op) {
    const int  warp_heads  = op.tokens <= max_decode_tokens ? 1 : prefill_heads;
    const auto count_warps = [&](const Heads & heads) { return divide_up(heads.count, warp_heads); };
    const int  token_warps = count_warps(op.q) + count_warps(op.k) + count_warps(op.v);
    const auto kernel      = warp_heads == 1 ? rope_and_store<1> : rope_and_store<prefill_heads>;
    launch(gpu, kernel, {divide_up(token_warps, warps), op.tokens, warps*warp_size, 0}, op);
}

}  // namespace lw

// The GEMV's prologue: each block quantizes the whole input into its shared memory.
#pragma once

#include "gemv_plan.h"

namespace lw {

LW_INLINE float4 multiply_elements(float4 a, float4 b) { return {a.x*b.x, a.y*b.y, a.z*b.z, a.w*b.w}; }
LW_INLINE float  sum_squares(float4 v) { return v.x*v.x + v.y*v.y + v.z*v.z + v.w*v.w; }

// The sum of the squares of each unit of the input, for the norm.
LW_INLINE float * find_squares(const GemvPlan & plan, int token) {
    return reinterpret_cast<float *>(get_shared_memory() + plan.squares_offset) + token*plan.units;
}

// They were last read a whole token ago.
LW_INLINE void prefetch_norm_weights(const Matmul & op) {
    const int index = (threadIdx.x*gridDim.x + blockIdx.x)*32;
    if (op.norm.weights && index < op.k) {
        prefetch_line_to_l2(op.norm.weights + index);
    }
}

struct TokenUnit {
    int token, unit;
};

// The warps take turns at the slab's units. Each reads `batch` of them before it waits for the first.
template <int warps, bool has_norm, int batch>
LW_INLINE void stage_slab(const GemvPlan & plan, const float * input, int first_unit, int warp) {
    const int  own_first = first_unit + warp;
    const int  end_unit  = take_min(first_unit + plan.slab_units, plan.units);
    const auto advance   = [&](TokenUnit at) {
        return at.unit + warps < end_unit ? TokenUnit{at.token, at.unit + warps} : TokenUnit{at.token + 1, own_first};
    };
    const auto read = [&](const float * row, TokenUnit at, int half) {
        const int k = at.unit*unit_weights + 8*get_lane();
        return k < plan.op.k && at.token < plan.columns ? load<float4>(row + k + 4*half) : float4{};
    };
    for (TokenUnit at{own_first < end_unit ? 0 : plan.columns, own_first}; at.token < plan.columns;) {
        float4    values[batch][2], weights[batch][2];
        TokenUnit ahead = at;
#pragma unroll
        for (int i = 0; i < batch; i++, ahead = advance(ahead)) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                values[i][half]  = read(input + ahead.token*plan.op.k, ahead, half);
                weights[i][half] = has_norm ? read(plan.op.norm.weights, ahead, half) : float4{1, 1, 1, 1};
            }
        }
#pragma unroll
        for (int i = 0; i < batch && at.token < plan.columns; i++, at = advance(at)) {
            const int offset = plan.activations_offset + at.token*plan.token_stride + (at.unit - first_unit)*int8_unit_bytes;
            quantize_unit(get_shared_memory() + offset, multiply_elements(values[i][0], weights[i][0]),
                          multiply_elements(values[i][1], weights[i][1]));
            if (has_norm) {
                const float squares = sum_lanes(sum_squares(values[i][0]) + sum_squares(values[i][1]));
                if (get_lane() == 0) {
                    find_squares(plan, at.token)[at.unit] = squares;
                }
            }
        }
    }
}

template <int tokens> LW_INLINE void stage_activations(const GemvPlan & plan, const float * input, int first_unit, int warp) {
    constexpr int warps = count_gemv_warps(tokens);
    if (plan.op.norm.weights) {
        stage_slab<warps, true, tokens == 1 ? 2 : 4>(plan, input, first_unit, warp);
    } else {
        stage_slab<warps, false, 7>(plan, input, first_unit, warp);
    }
}

}  // namespace lw

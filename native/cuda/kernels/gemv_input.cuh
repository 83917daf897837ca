// The GEMV's prologue: each block quantizes the whole input into its shared memory.
//
// For a large input, all blocks reading it in F32 takes longer than a launch. So a kernel of its own converts that once.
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

// A lane's 8 values of one unit of the input, and the norm's weights for them.
struct InputPiece {
    float4 values[2], weights[2];

    LW_INLINE void read(const Matmul & op, const float * token_input, int unit, bool has_norm, bool exists) {
        const int k = unit*unit_weights + 8*get_lane();
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const auto read_half = [&](const float * row) {
                return exists && k < op.k ? load<float4>(row + k + 4*half) : float4{};
            };
            values[half]  = read_half(token_input);
            weights[half] = has_norm ? read_half(op.norm.weights) : float4{1, 1, 1, 1};
        }
    }

    LW_INLINE void convert(uint8_t * unit, float * squares, bool has_norm, bool to_int8) const {
        const float4 low = multiply_elements(values[0], weights[0]), high = multiply_elements(values[1], weights[1]);
        if (to_int8) {
            quantize_unit(unit, low, high);
        } else {
            store(unit + locate_vector(8*get_lane()), pack_activations(low, high));
        }
        if (has_norm) {
            const float sum = sum_lanes(sum_squares(values[0]) + sum_squares(values[1]));
            if (get_lane() == 0) {
                *squares = sum;
            }
        }
    }
};

struct TokenUnit {
    int token, unit;
};

// The warps take turns at the slab's units. Each reads `batch` of them before it waits for the first.
template <bool has_norm, int batch>
LW_INLINE void quantize_slab(const GemvPlan & plan, const float * input, int first_unit, int warp) {
    const int  own_first = first_unit + warp;
    const int  end_unit  = take_min(first_unit + plan.slab_units, plan.units);
    const auto advance   = [&](TokenUnit at) {
        const int unit = at.unit + plan.warps;
        return unit < end_unit ? TokenUnit{at.token, unit} : TokenUnit{at.token + 1, own_first};
    };
    for (TokenUnit at{own_first < end_unit ? 0 : plan.columns, own_first}; at.token < plan.columns;) {
        InputPiece pieces[batch];
        TokenUnit  ahead = at;
#pragma unroll
        for (int i = 0; i < batch; i++, ahead = advance(ahead)) {
            pieces[i].read(plan.op, input + ahead.token*plan.op.k, ahead.unit, has_norm, ahead.token < plan.columns);
        }
#pragma unroll
        for (int i = 0; i < batch && at.token < plan.columns; i++, at = advance(at)) {
            const int offset = plan.activations_offset + at.token*plan.token_stride + (at.unit - first_unit)*int8_unit_bytes;
            pieces[i].convert(get_shared_memory() + offset, find_squares(plan, at.token) + at.unit, has_norm, true);
        }
    }
}

LW_INLINE float * find_scratch_squares(const GemvPlan & plan) {
    return reinterpret_cast<float *>(plan.converted + plan.columns*plan.units*count_unit_bytes(plan.columns));
}

template <int unit_bytes> LW_INLINE void copy_slab(const GemvPlan & plan, int first_unit) {
    const int bytes = take_min(plan.slab_units, plan.units - first_unit)*unit_bytes;
#pragma unroll 1
    for (int token = 0; token < plan.columns; token++) {
        const uint8_t * source = plan.converted + (token*plan.units + first_unit)*unit_bytes;
        uint8_t *       target = get_shared_memory() + plan.activations_offset + token*plan.token_stride;
#pragma unroll 1
        for (int offset = 16*threadIdx.x; offset < bytes; offset += 16*plan.count_threads()) {
            copy_async(target + offset, source + offset);
        }
    }
    commit_copies();
#pragma unroll 1
    for (int index = threadIdx.x; plan.op.norm.weights && index < plan.columns*plan.units; index += plan.count_threads()) {
        find_squares(plan, 0)[index] = find_scratch_squares(plan)[index];
    }
    wait_for_copies<0>();
}

template <int tokens> LW_INLINE void stage_activations(const GemvPlan & plan, const float * input, int first_unit, int warp) {
    if (tokens > max_int8_tokens || (tokens > 1 && plan.converted)) {
        copy_slab<count_unit_bytes(tokens)>(plan, first_unit);
    } else if (plan.op.norm.weights) {
        quantize_slab<true, tokens == 1 ? 2 : 4>(plan, input, first_unit, warp);
    } else {
        quantize_slab<false, tokens == 1 ? 7 : 4>(plan, input, first_unit, warp);
    }
}

}  // namespace lw

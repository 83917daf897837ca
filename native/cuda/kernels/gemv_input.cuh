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

LW_INLINE float * find_norm_scales() { return reinterpret_cast<float *>(get_shared_memory() + GemvPlan::norm_scales_offset); }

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

    LW_INLINE void convert(uint8_t * unit, float * squares, bool has_norm) const {
        quantize_unit(unit, multiply_elements(values[0], weights[0]), multiply_elements(values[1], weights[1]));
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
            pieces[i].convert(get_shared_memory() + offset, find_squares(plan, at.token) + at.unit, has_norm);
        }
    }
}

// Scratch memory has each slab as it is to lie in shared memory, and then the squares.
LW_INLINE float * find_scratch_squares(const GemvPlan & plan) {
    return reinterpret_cast<float *>(plan.converted + plan.slabs*plan.count_slab_bytes());
}

LW_INLINE void copy_slab(const GemvPlan & plan, int slab) {
    const uint8_t * source = plan.converted + slab*plan.count_slab_bytes();
    uint8_t *       target = get_shared_memory() + plan.activations_offset;
#pragma unroll 1
    for (int offset = 16*threadIdx.x; offset < plan.count_slab_bytes(); offset += 16*plan.count_threads()) {
        copy_async(target + offset, source + offset);
    }
    commit_copies();
}

// For one warp, in which each token has some of the lanes.
template <int tokens> LW_INLINE void compute_norm_scales(const GemvPlan & plan, const float * squares) {
    constexpr int token_lanes = warp_size/tokens;
    const int     token       = get_lane()/token_lanes;
    float         sum         = 0;
#pragma unroll 4
    for (int unit = get_lane() % token_lanes; unit < plan.units && token < plan.columns; unit += token_lanes) {
        sum += squares[token*plan.units + unit];
    }
    sum = sum_lanes<token_lanes>(sum);
    if (get_lane() % token_lanes == 0) {
        find_norm_scales()[token] = 1/sqrtf(sum/plan.op.k + plan.op.norm.epsilon);
    }
}

// Ends with a barrier. The norm's scales are there after the last slab, and one more barrier.
template <int tokens> LW_INLINE void stage_activations(const GemvPlan & plan, const float * input, int slab, int warp) {
    const int  first_unit   = slab*plan.slab_units;
    const bool finds_scales = plan.op.norm.weights && warp == plan.warps - 1 && slab == plan.slabs - 1;
    if (plan.converted) {
        copy_slab(plan, slab);
        if (finds_scales) {
            compute_norm_scales<tokens>(plan, find_scratch_squares(plan));
        }
        wait_for_copies<0>();
        sync_block();
        return;
    }
    if (plan.op.norm.weights) {
        quantize_slab<true, tokens == 1 ? 2 : 4>(plan, input, first_unit, warp);
    } else {
        quantize_slab<false, 4>(plan, input, first_unit, warp);
    }
    sync_block();
    if (finds_scales) {
        compute_norm_scales<tokens>(plan, find_squares(plan, 0));
    }
}

}  // namespace lw

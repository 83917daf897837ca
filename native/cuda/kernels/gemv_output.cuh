// The GEMV's epilogue: the warps' partial sums meet in shared memory.
//
// A result is one tile's sums. They are ordered as [round][team], from the first round since the last store.
// Its partial sums are [part][pair of tokens][row].
#pragma once

#include "epilogue.cuh"
#include "gemv_input.cuh"

namespace lw {

// `index` counts the parts of all results.
template <int tokens> LW_INLINE float2 * find_partials(int index) {
    return reinterpret_cast<float2 *>(get_shared_memory() + GemvPlan::partials_offset) + index*count_result_threads(tokens);
}

// `adds` is for the slabs after the first.
template <int tokens, typename Product>
LW_INLINE void write_partials(const GemvPlan & plan, Product & product, int round, int warp, bool adds) {
    const float4 sums = product.take_sums();
    const int    lane = get_lane_from_here();
    if (lane % 4*2 < tokens) {
        float2 * upper = find_partials<tokens>(round*plan.warps + warp) + lane % 4*tile_rows + lane/4;
        float2 * lower = upper + half_tile_rows;
        *upper = adds ? float2{upper->x + sums.x, upper->y + sums.y} : float2{sums.x, sums.y};
        *lower = adds ? float2{lower->x + sums.z, lower->y + sums.w} : float2{sums.z, sums.w};
    }
}

// What one thread adds up and stores: one row of a tile, for one token or a pair.
template <int tokens> class Output {
  public:
    static constexpr int result_threads = count_result_threads(tokens);

    // There are `results` from `first_round` on, and the block's threads take those from `first_result`.
    LW_INLINE Output(const GemvPlan & plan, const Assignment & assigned, int first_round, int first_result, int results) {
        const Matmul & op         = plan.op;
        const Matrix & matrix     = op.matrices[assigned.matrix];
        const Share &  share      = plan.shares[assigned.matrix];
        const int      rows_apart = share.tiling.rows_apart;
        const int      result     = first_result + threadIdx.x/result_threads;
        const int      tile       = ((first_round << plan.teams_log2) + result)*share.blocks + assigned.block;
        const int      row        = take_min(tile*rows_apart, matrix.rows - rows_apart) + (get_tile_row() & (rows_apart - 1));
        const bool     is_up      = get_tile_row() >= rows_apart;
        const Matrix & source     = is_up ? op.matrices[1] : matrix;
        const bool     exists     = result < results && row >= tile*rows_apart;
#pragma unroll
        for (int i = 0; i < own_tokens; i++) {
            if (exists && get_token(i) < plan.columns) {
                sources[i][0] = find_addend(source.addends[0], op.routing.ids ? assigned.expert : get_token(i), row);
                sources[i][1] = find_addend(source.addends[1], op.routing.ids ? assigned.expert : get_token(i), row);
                targets[i]    = is_up ? nullptr : matrix.output + size_t(assigned.column + get_token(i))*matrix.rows + row;
            }
        }
    }

    // Well before they are needed, but after the previous kernel has ended.
    LW_INLINE void read_addends() {
#pragma unroll
        for (int i = 0; i < own_tokens; i++) {
            addends[i][0] = sources[i][0] ? *sources[i][0] : 0.0f;
            addends[i][1] = sources[i][1] ? *sources[i][1] : 0.0f;
        }
    }

    LW_INLINE void add_up_and_store(const GemvPlan & plan, int first_result, int results) const {
        const int      result   = first_result + threadIdx.x/result_threads;
        const float2 * partials = find_partials<tokens>(result << plan.split_log2) + threadIdx.x % result_threads;
        float          sums[2]  = {};
#pragma unroll
        for (int part = 0; part < 1 << GemvPlan::max_split_log2; part++) {
            const float2 partial = result < results && part < 1 << plan.split_log2 ? partials[part*result_threads] : float2{};
            sums[0] += partial.x;
            sums[1] += partial.y;
        }
#pragma unroll
        for (int i = 0; i < own_tokens; i++) {
            const float scale = plan.op.norm.weights ? find_norm_scales()[get_token(i)] : 1.0f;
            float       sum   = sums[i]*scale + (addends[i][0] + addends[i][1]);
            if (plan.op.glu.activation != Activation::none) {
                sum = apply_glu(plan.op.glu, sum, shuffle_xor(sum, half_tile_rows));
            }
            if (targets[i]) {
                *targets[i] = sum;
            }
        }
    }

  private:
    static constexpr int own_tokens = take_min(tokens, 2);

    static LW_INLINE int get_tile_row() { return threadIdx.x % tile_rows; }
    static LW_INLINE int get_token(int own) { return threadIdx.x % result_threads/tile_rows*2 + own; }

    const float * sources[own_tokens][2] = {};
    float         addends[own_tokens][2];
    float *       targets[own_tokens] = {};
};

}  // namespace lw

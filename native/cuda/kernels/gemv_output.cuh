// The GEMV's epilogue: the warps' partial sums meet in shared memory.
#pragma once

#include "epilogue.cuh"
#include "gemv_input.cuh"

namespace lw {

// As [part][row]. The results are ordered as [round][token][team], from the first round since the last store.
LW_INLINE float * find_partials(const GemvPlan & plan, int result) {
    return reinterpret_cast<float *>(get_shared_memory() + GemvPlan::partials_offset) + result*plan.result_floats;
}

// Adds up the four quarters, and leaves the product at zero for the next round. `adds` is for slabs after the first.
template <typename Format, int tokens>
LW_INLINE void write_partials(const GemvPlan & plan, Int8Product<Format, tokens> & product, int round, int warp, bool adds) {
    const int  team     = warp >> plan.split_log2, part = warp - (team << plan.split_log2);
    const bool is_lower = get_lane() % 2;
    float *    partial  = find_partials(plan, (round*plan.columns << plan.teams_log2) + team) +
        part*tile_rows + is_lower*half_tile_rows + get_lane()/4;
#pragma unroll
    for (int token = 0; token < tokens; token++, partial += plan.result_floats << plan.teams_log2) {
        float sum = is_lower ? product.lower[token] : product.upper[token];
        sum += shuffle_xor(is_lower ? product.upper[token] : product.lower[token], 1);
        sum += shuffle_xor(sum, 2);
        if (token < plan.columns && get_lane() % 4 < 2) {
            *partial = adds ? *partial + sum : sum;
        }
        product.upper[token] = product.lower[token] = 0;
    }
}

// One value that a thread adds up and stores. Half a warp has one result, with a lane for each row of the tile.
class Output {
  public:
    static constexpr int block_results = GemvPlan::threads/tile_rows;

    LW_INLINE Output(const GemvPlan & plan, const Assignment & assigned, int first_round, int first_result) {
        const Matmul & op         = plan.op;
        const Matrix & matrix     = op.matrices[assigned.matrix];
        const Share &  share      = plan.shares[assigned.matrix];
        const int      rows_apart = share.tiling.rows_apart;
        const uint32_t result     = first_result + threadIdx.x/tile_rows;
        const int      tile_row   = threadIdx.x % tile_rows;
        const int      team       = result & ((1 << plan.teams_log2) - 1);
        const int      round      = (result >> plan.teams_log2)/plan.columns;
        token = (result >> plan.teams_log2) - round*plan.columns;

        const int tile = (((first_round + round) << plan.teams_log2) + team)*share.blocks + assigned.block;
        const int row  = take_min(tile*rows_apart, matrix.rows - rows_apart) + (tile_row & (rows_apart - 1));
        has_sum = round < plan.rounds_per_store && row >= tile*rows_apart;
        if (has_sum) {
            const bool     is_up  = tile_row >= rows_apart;
            const Matrix & source = is_up ? op.matrices[1] : matrix;
            sources[0] = find_addend(source.addends[0], op.routing.ids ? assigned.expert : token, row);
            sources[1] = find_addend(source.addends[1], op.routing.ids ? assigned.expert : token, row);
            target     = is_up ? nullptr : matrix.output + size_t(assigned.column + token)*matrix.rows + row;
        }
    }

    // Well before they are needed, but after the previous kernel has ended.
    LW_INLINE void read_addends() {
        addends[0] = sources[0] ? *sources[0] : 0.0f;
        addends[1] = sources[1] ? *sources[1] : 0.0f;
    }

    LW_INLINE void add_up_and_store(const GemvPlan & plan, int first_result) const {
        const float * partials = find_partials(plan, first_result + threadIdx.x/tile_rows) + threadIdx.x % tile_rows;
        float         sum      = 0;
#pragma unroll
        for (int part = 0; part < GemvPlan::warps; part++) {
            sum += has_sum && part < 1 << plan.split_log2 ? partials[part*tile_rows] : 0.0f;
        }
        if (plan.op.norm.weights) {
            sum *= compute_norm_scale(plan);
        }
        sum += addends[0] + addends[1];
        if (plan.op.glu.activation != Activation::none) {
            sum = apply_glu(plan.op.glu, sum, shuffle_xor(sum, half_tile_rows));
        }
        if (target) {
            *target = sum;
        }
    }

  private:
    LW_INLINE float compute_norm_scale(const GemvPlan & plan) const {
        float sum = 0;
#pragma unroll 1
        for (int unit = get_lane() % tile_rows; unit < plan.units; unit += tile_rows) {
            sum += find_squares(plan, token)[unit];
        }
        return 1/sqrtf(sum_lanes<tile_rows>(sum)/plan.op.k + plan.op.norm.epsilon);
    }

    int           token;
    bool          has_sum;
    const float * sources[2] = {};
    float         addends[2] = {};
    float *       target     = nullptr;
};

}  // namespace lw

// The GEMV's epilogue: the warps' partial sums meet in shared memory.
#pragma once

#include "epilogue.cuh"
#include "gemv_input.cuh"

namespace lw {

// As [part][row]. The results are ordered as [round][token][team], from the first round since the last store.
LW_INLINE float * find_partials(const GemvPlan & plan, int result) {
    return reinterpret_cast<float *>(get_shared_memory() + GemvPlan::partials_offset) + result*plan.result_floats;
}

// `adds` is for the slabs after the first.
template <typename Product>
LW_INLINE void write_partials(const GemvPlan & plan, Product & product, int round, int warp, bool adds) {
    const int team     = warp >> plan.split_log2, part = warp - (team << plan.split_log2);
    float *   partials = find_partials(plan, (round*plan.columns << plan.teams_log2) + team) + part*tile_rows;
    product.take_sums([&](int token, int row, float sum) {
        float * partial = partials + token*(plan.result_floats << plan.teams_log2) + row;
        if (token < plan.columns) {
            *partial = adds ? *partial + sum : sum;
        }
    });
}

// One value that a thread adds up and stores. Half a warp has one result, with a lane for each row of the tile.
class Output {
  public:
    LW_INLINE Output(const GemvPlan & plan, const Assignment & assigned, int first_round, int first_result) {
        const Matmul & op         = plan.op;
        const Matrix & matrix     = op.matrices[assigned.matrix];
        const Share &  share      = plan.shares[assigned.matrix];
        const int      rows_apart = share.tiling.rows_apart;
        const uint32_t result     = first_result + threadIdx.x/tile_rows;
        const int      tile_row   = threadIdx.x % tile_rows;
        const int      team       = result & ((1 << plan.teams_log2) - 1);
        const int      round      = (result >> plan.teams_log2)/plan.columns;
        token = round < plan.rounds_per_store ? int(result >> plan.teams_log2) - round*plan.columns : -1;

        const int tile = (((first_round + round) << plan.teams_log2) + team)*share.blocks + assigned.block;
        const int row  = take_min(tile*rows_apart, matrix.rows - rows_apart) + (tile_row & (rows_apart - 1));
        if (token >= 0 && row >= tile*rows_apart) {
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
        for (int part = 0; part < 1 << GemvPlan::max_split_log2; part++) {
            sum += token >= 0 && part < 1 << plan.split_log2 ? partials[part*tile_rows] : 0.0f;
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
            sum += find_squares(plan, take_max(token, 0))[unit];
        }
        return 1/sqrtf(sum_lanes<tile_rows>(sum)/plan.op.k + plan.op.norm.epsilon);
    }

    int           token;  // -1 if there is no such result
    const float * sources[2] = {};
    float         addends[2] = {};
    float *       target     = nullptr;
};

}  // namespace lw

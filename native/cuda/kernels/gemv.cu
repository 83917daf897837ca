// Matmuls for decode, with 1 to 8 tokens, which are bound by reading the weights. gemv_plan.h divides the work.
//
// Formula: output[token][row] = sum over k of weights[row][k] * int8(input[token][k]), with a scale for each 32.
// An RMS norm's weights are applied to the input, and its scale to the sums. Biases, a residual and a GLU follow.
//
// Loop nest:
//   fill the rings, and wait for the previous kernel
//   for each few rounds
//     for each slab
//       stage its activations, unless they are there
//       for each round, and each of the warp's units
//         move the unit from the ring to registers, refill its slot, and multiply
//     add up the partial sums, and store the results
//
// Only the innermost loops depend on the format, so that a layer of another type runs little code that is not cached.
#include <type_traits>

#include "gemv_output.cuh"
#include "gemv_ring.cuh"

namespace lw {
namespace {

constexpr int converting_warps = 4;
constexpr int max_inline_units = 32;  // of all tokens together, that each block converts for itself

LW_INLINE Assignment find_assignment(const GemvPlan & plan) {
    Assignment assigned{0, int(blockIdx.x), 0, 0};
    if (plan.op.routing.ids) {
        assigned.column = blockIdx.x/plan.shares[0].blocks;
        assigned.block  = blockIdx.x % plan.shares[0].blocks;
        return assigned;
    }
    while (assigned.block >= plan.shares[assigned.matrix].blocks) {
        assigned.block -= plan.shares[assigned.matrix++].blocks;
    }
    return {pin(assigned.matrix), pin(assigned.block), 0, 0};
}

// The expert's matrix that the next kernel reads. It cannot fill its rings early, since it does not yet know the expert.
LW_INLINE void prefetch_next_matrix(const GemvPlan & plan, const Assignment & assigned) {
    const Prefetch & prefetch = plan.op.prefetch;
    const uint32_t   piece    = divide_up<uint32_t>(prefetch.bytes, plan.shares[0].blocks*plan.warps*128)*128;
    const uint32_t   offset   = (assigned.block*plan.warps + threadIdx.x/warp_size)*piece;
    if (offset < prefetch.bytes && get_lane() == 0) {
        const uint8_t * start = prefetch.start + size_t(assigned.expert)*prefetch.expert_stride;
        prefetch_to_l2(start + offset, take_min(piece, prefetch.bytes - offset));
    }
}

// One slab's share of the rounds before the next store.
template <typename Format, int tokens>
LW_INLINE void multiply_rounds(const GemvPlan & plan, Ring & ring, int first_round, int end_round, int slab, int warp) {
    const int lane = get_lane_from_here();
    using Product = std::conditional_t<tokens <= max_few_tokens, Int8Product<Format, tokens>, BatchProduct<Format>>;
    Product product(get_shared_memory() + plan.activations_offset, plan.token_stride, plan.columns, get_shared_memory(), lane);
    const int first_unit = slab*plan.slab_units;
    const int end_unit   = take_min(first_unit + plan.slab_units, ring.units);
#pragma unroll 1
    for (int round = first_round; round < end_round; round++) {
        const int tile = ring.first_tile + round*ring.tile_stride;
#pragma unroll 1
        for (int unit = first_unit + ring.part; unit < end_unit && tile < ring.tiles; unit += ring.split) {
            product.add_unit(ring.take<typename Product::Weights>(tile, unit, lane), unit - first_unit);
        }
        write_partials<tokens>(plan, product, round - first_round, warp, slab > 0);
    }
}

template <int tokens> LW_INLINE void multiply_tiles(const GemvPlan & plan, const Assignment & assigned, bool has_waited) {
    const Matmul &   op   = plan.op;
    const WeightType type = op.matrices[assigned.matrix].type;
    const int        warp = get_warp();
    Ring             ring(plan, assigned, plan.shares[assigned.matrix], warp);
    const auto       fill = [&](auto tag) { ring.fill<typename decltype(tag)::Format>(); };
    LW_WITH_FORMAT(type, fill)

    const float *  input = op.input + (op.routing.ids ? size_t(find_input_row(op.routing, assigned.column))*op.k : 0);
    Output<tokens> output(plan, assigned, 0, 0, plan.rounds_per_store << plan.teams_log2);
    if (!has_waited) {
        wait_for_previous_kernel();
    }
    output.read_addends();

    for (int first_round = 0; first_round < plan.rounds; first_round += plan.rounds_per_store) {
        const int end_round = take_min(plan.rounds, first_round + plan.rounds_per_store);
        for (int slab = 0; slab < plan.slabs; slab++) {
            if (slab > 0) {
                sync_block();
            }
            if (first_round == 0 || plan.slabs > 1) {
                stage_activations<tokens>(plan, input, slab, warp);
                start_next_kernel();  // any sooner, and its weights would hold up our input
            }
            if (op.prefetch.bytes > 0 && first_round == 0 && slab == 0) {
                prefetch_next_matrix(plan, assigned);
            }
            const auto multiply = [&](auto tag) {
                multiply_rounds<typename decltype(tag)::Format, tokens>(plan, ring, first_round, end_round, slab, warp);
            };
            LW_WITH_FORMAT(type, multiply)
        }
        constexpr int result_threads = Output<tokens>::result_threads;
        const int     results        = (end_round - first_round) << plan.teams_log2;
        sync_block();
#pragma unroll 1
        for (int first = 0; first + warp*warp_size/result_threads < results; first += plan.count_threads()/result_threads) {
            if (first_round > 0 || first > 0) {
                output = Output<tokens>(plan, assigned, first_round, first, results);
                output.read_addends();
            }
            output.add_up_and_store(plan, first, results);
        }
        if (end_round < plan.rounds) {
            sync_block();
        }
    }
}

// 16 of its warps and one block of convert_gemv_input's fit in an SM's registers.
template <int tokens> __global__ void LW_MAX_REGISTERS(120) gemv(LW_ARGUMENT GemvPlan plan) {
    const Matmul & op       = plan.op;
    Assignment     assigned = find_assignment(plan);
    const Matrix & matrix   = op.matrices[assigned.matrix];
    prefetch_norm_weights(op);
    if (threadIdx.x < zero_bytes/sizeof(uint4)) {
        store(get_shared_memory() + threadIdx.x*sizeof(uint4), uint4{});
    }

    const bool waits_first = op.routing.ids || !op.has_constant_weights;
    if (waits_first) {
        wait_for_previous_kernel();
    }
    if (op.routing.ids && assigned.column >= op.tokens*op.routing.slots) {
        return;
    }
    assigned.expert = op.routing.ids ? get_expert(op.routing, assigned.column) : 0;
    if (assigned.expert >= 0) {
        multiply_tiles<tokens>(plan, assigned, waits_first);
        return;
    }
    const int threads = plan.count_threads();
    for (int row = assigned.block*threads + threadIdx.x; row < matrix.rows; row += plan.shares[0].blocks*threads) {
        matrix.output[size_t(assigned.column)*matrix.rows + row] = 0;
    }
}

// A warp converts one unit of one token at a time.
__global__ void LW_MAX_REGISTERS(32) convert_gemv_input(LW_ARGUMENT GemvPlan plan) {
    const bool has_norm = plan.op.norm.weights;
    const int  token    = blockIdx.y;
    prefetch_norm_weights(plan.op);
    start_next_kernel();
#pragma unroll 1
    for (int unit = blockIdx.x*converting_warps + get_warp(); unit < plan.units; unit += gridDim.x*converting_warps) {
        const int offset = pin(unit/plan.slab_units*plan.count_slab_bytes() + token*plan.token_stride +
                               unit % plan.slab_units*int8_unit_bytes);
        wait_for_previous_kernel();
        InputPiece piece;
        piece.read(plan.op, plan.op.input + token*plan.op.k, unit, has_norm, true);
        piece.convert(plan.converted + offset, find_scratch_squares(plan) + token*plan.units + unit, has_norm);
    }
}

}  // namespace

bool run_gemv(Gpu & gpu, const Matmul & op) {
    std::optional<GemvPlan> plan = plan_gemv(gpu, op);
    if (!plan) {
        return false;
    }
    const int units = plan->columns*plan->units;
    if (!op.routing.ids && units > max_inline_units) {
        plan->converted = static_cast<uint8_t *>(gpu.borrow_scratch(plan->slabs*plan->count_slab_bytes() + units*sizeof(float)));
        if (!plan->converted) {
            return false;
        }
        const int blocks = take_min(take_max(1, gpu.sms/plan->columns), divide_up(plan->units, converting_warps));
        launch(gpu, convert_gemv_input, {blocks, plan->columns, converting_warps*warp_size, 0}, *plan);
    }
    const auto kernel = plan->columns == 1 ? gemv<1> : plan->columns == 2 ? gemv<2> : gemv<max_decode_tokens>;
    launch(gpu, kernel, {plan->blocks, 1, plan->count_threads(), size_t(plan->shared_bytes)}, *plan);
    gpu.has_spacer = plan->is_spacer;
    return true;
}

}  // namespace lw

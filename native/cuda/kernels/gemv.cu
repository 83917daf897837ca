// Matmuls for decode, with 1 to 8 tokens, which are bound by reading the weights. gemv_plan.h divides the work.
//
// Formula: output[token][row] = sum over k of weights[row][k] * int8(input[token][k]), with a scale for each 32.
// An RMS norm's weights are applied to the input, and its scale to the sums. Biases, a residual and a GLU follow.
//
// Loop nest:
//   fill the rings, and wait for the previous kernel
//   for each few rounds
//     read what is added to their results
//     for each round
//       quantize the activations, unless they are there
//       for each of the warp's units
//         move it from the ring to registers, refill its slot, and multiply
//     add up the partial sums, and store the results
#include "epilogue.cuh"
#include "gemv_plan.h"

namespace lw {
namespace {

constexpr int warps   = GemvPlan::warps;
constexpr int threads = warps*warp_size;

struct Assignment {
    int matrix;
    int block;   // among those of its share
    int column;  // the first
    int expert;
};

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
    return assigned;
}

// Keeps VRAM busy between this kernel's last read and the next one's first. Each warp of each block takes a piece.
LW_INLINE void prefetch_later_weights(const GemvPlan & plan, const Assignment & assigned) {
    if (get_lane() >= Matmul::max_prefetches) {
        return;
    }
    const Prefetch & prefetch = plan.op.prefetches[get_lane()];
    const int        blocks   = plan.op.routing.ids ? plan.shares[0].blocks : gridDim.x;
    const int        block    = plan.op.routing.ids ? assigned.block : blockIdx.x;
    const uint32_t   piece    = divide_up<uint32_t>(prefetch.bytes, blocks*warps*128)*128;
    const uint32_t   offset   = (threadIdx.x/warp_size*blocks + block)*piece;
    if (offset < prefetch.bytes) {
        const uint8_t * start = prefetch.start + size_t(assigned.expert)*prefetch.expert_stride;
        prefetch_to_l2(start + offset, take_min(piece, prefetch.bytes - offset));
    }
}

// They were last read a whole token ago.
LW_INLINE void prefetch_norm_weights(const Matmul & op) {
    const int index = (threadIdx.x*gridDim.x + blockIdx.x)*32;
    if (op.norm.weights && index < op.k) {
        prefetch_line_to_l2(op.norm.weights + index);
    }
}

LW_INLINE float4 multiply_elements(float4 a, float4 b) { return {a.x*b.x, a.y*b.y, a.z*b.z, a.w*b.w}; }
LW_INLINE float  sum_squares(float4 v) { return v.x*v.x + v.y*v.y + v.z*v.z + v.w*v.w; }

LW_INLINE float * find_squares(const GemvPlan & plan, int token) {
    return reinterpret_cast<float *>(get_shared_memory() + GemvPlan::squares_offset) + token*plan.units;
}

// A unit of one token. A warp steps through its share of a slab's.
struct Place {
    int token, unit;
};

// Quantizes one slab of the input. A warp reads `batch` units before it waits for the first.
template <bool has_norm, int batch> LW_INLINE void stage_slab(const GemvPlan & plan, const float * input, int first_unit, int warp) {
    const int  end_unit = take_min(first_unit + plan.slab_units, plan.units);
    const auto advance  = [&](Place place) {
        return place.unit + warps < end_unit ? Place{place.token, place.unit + warps} : Place{place.token + 1, first_unit + warp};
    };
    const auto read = [&](const float * row, Place place, int half) {
        const int k = place.unit*unit_weights + 8*get_lane() + 4*half;
        return k < plan.op.k && place.token < plan.columns ? load<float4>(row + k) : float4{};
    };
    for (Place place{first_unit + warp < end_unit ? 0 : plan.columns, first_unit + warp}; place.token < plan.columns;) {
        float4 values[batch][2], weights[batch][2];
        Place  ahead = place;
#pragma unroll
        for (int i = 0; i < batch; i++, ahead = advance(ahead)) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                values[i][half]  = read(input + ahead.token*plan.op.k, ahead, half);
                weights[i][half] = has_norm ? read(plan.op.norm.weights, ahead, half) : float4{};
            }
        }
#pragma unroll
        for (int i = 0; i < batch && place.token < plan.columns; i++, place = advance(place)) {
            const auto weigh  = [&](int half) { return has_norm ? multiply_elements(values[i][half], weights[i][half]) : values[i][half]; };
            const int  offset = place.token*plan.token_stride + (place.unit - first_unit)*int8_unit_bytes;
            quantize_unit(get_shared_memory() + plan.activations_offset + offset, weigh(0), weigh(1));
            if (has_norm) {
                const float squares = sum_lanes(sum_squares(values[i][0]) + sum_squares(values[i][1]));
                if (get_lane() == 0) {
                    find_squares(plan, place.token)[place.unit] = squares;
                }
            }
        }
    }
}

template <int tokens> LW_INLINE void stage_activations(const GemvPlan & plan, const float * input, int first_unit, int warp) {
    if (plan.op.norm.weights) {
        stage_slab<true, tokens == 1 ? 2 : 4>(plan, input, first_unit, warp);
    } else {
        stage_slab<false, 7>(plan, input, first_unit, warp);
    }
}

// As [part][row]. The results are ordered as [round][token][team], from the first round since the last store.
LW_INLINE float * find_partials(int result) {
    return reinterpret_cast<float *>(get_shared_memory() + GemvPlan::partials_offset) + result*GemvPlan::result_floats;
}

// The one value that a thread adds up and stores. Half a warp has one result, with a lane for each row of the tile.
class Output {
  public:
    LW_INLINE Output(const GemvPlan & plan, const Assignment & assigned, int first_round) {
        const Matmul & op         = plan.op;
        const Matrix & matrix     = op.matrices[assigned.matrix];
        const Share &  share      = plan.shares[assigned.matrix];
        const int      rows_apart = share.tiling.rows_apart;
        const int      result     = threadIdx.x/tile_rows, tile_row = threadIdx.x % tile_rows;
        const int      team       = result & ((1 << plan.teams_log2) - 1);
        const int      round      = (result >> plan.teams_log2)/plan.columns;
        token = (result >> plan.teams_log2) - round*plan.columns;

        const int tile = (((first_round + round) << plan.teams_log2) + team)*share.blocks + assigned.block;
        const int row  = take_min(tile*rows_apart, matrix.rows - rows_apart) + (tile_row & (rows_apart - 1));
        has_sum = round < plan.rounds_per_store && row >= tile*rows_apart;
        if (has_sum) {
            const Matrix & source = tile_row < rows_apart ? matrix : op.matrices[1];
            sources[0] = find_addend(source.addends[0], op.routing.ids ? assigned.expert : token, row);
            sources[1] = find_addend(source.addends[1], op.routing.ids ? assigned.expert : token, row);
            target     = tile_row < rows_apart ? matrix.output + size_t(assigned.column + token)*matrix.rows + row : nullptr;
        }
    }

    // Well before they are needed, but after the previous kernel has ended.
    LW_INLINE void read_addends() {
        addends[0] = sources[0] ? *sources[0] : 0.0f;
        addends[1] = sources[1] ? *sources[1] : 0.0f;
    }

    LW_INLINE void add_up_and_store(const GemvPlan & plan) const {
        const float * partials = find_partials(threadIdx.x/tile_rows) + threadIdx.x % tile_rows;
        float         sum      = 0;
#pragma unroll
        for (int part = 0; part < warps; part++) {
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

// Streams one warp's units from VRAM, in the order in which it multiplies them.
template <typename Format> class Ring {
  public:
    const int split, units, tiles, tile_stride;
    const int part, first_tile;

    LW_INLINE Ring(const GemvPlan & plan, const Assignment & assigned, const Share & share, int warp) :
        split(pin(1 << plan.split_log2)), units(pin(plan.units)), tiles(pin(share.tiling.tiles)),
        tile_stride(pin(share.blocks << plan.teams_log2)), part(warp & (split - 1)),
        first_tile(pin((warp >> plan.split_log2)*share.blocks + assigned.block)),
        reader(plan.op, plan.op.matrices[assigned.matrix], share.tiling, assigned.expert),
        stages(pin(share.stages)), slot_bytes(pin(share.tiling.count_slot_bytes())),
        start(pin(plan.rings_offset + warp*stages*slot_bytes)), slot(start), next_tile(part < units ? first_tile : tiles),
        next_unit(part) {
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++) {
            refill();
        }
    }

    LW_INLINE Fragment<Format> take(int tile, int unit) {
        static_assert(GemvPlan::max_stages == 4);
        if (stages < 4) {
            stages == 1 ? wait_for_copies<0>() : stages == 2 ? wait_for_copies<1>() : wait_for_copies<2>();
        }
        wait_for_copies<3>();
        sync_warp();
        const Fragment<Format> fragment = reader.read(get_shared_memory() + slot, tile, unit);
        sync_warp();
        refill();
        return fragment;
    }

    // The ring is full while the activations are staged. So that VRAM does not idle, the next units go to the L2 cache.
    LW_INLINE void prefetch(int count) const {
#pragma unroll 1
        for (int tile = next_tile, unit = next_unit; count > 0 && tile < tiles; count--, advance(tile, unit)) {
            reader.prefetch(tile, unit);
        }
    }

    LW_INLINE bool has_requested_all() const { return next_tile >= tiles; }

  private:
    LW_INLINE void advance(int & tile, int & unit) const {
        const bool ends_tile = unit + split >= units;
        unit = ends_tile ? part : unit + split;
        tile += ends_tile ? tile_stride : 0;
    }

    LW_INLINE void refill() {
        if (next_tile < tiles) {
            reader.start_copy(get_shared_memory() + slot, next_tile, next_unit);
            advance(next_tile, next_unit);
        }
        commit_copies();
        slot = slot + slot_bytes == start + stages*slot_bytes ? start : slot + slot_bytes;
    }

    const TileReader<Format> reader;
    const int                stages, slot_bytes, start;
    int                      slot;
    int                      next_tile, next_unit;
};

// The next kernel starts only now, when the previous one has left room for it on every SM.
LW_INLINE void take_turn(const GemvPlan & plan) {
    wait_for_previous_kernel();
    if (!plan.late) start_next_kernel();
}

// Adds up the four quarters, and leaves the product at zero for the next round.
template <typename Format, int tokens>
LW_INLINE void write_partials(const GemvPlan & plan, Int8Product<Format, tokens> & product, int round, int warp) {
    const int team = warp >> plan.split_log2, part = warp - (team << plan.split_log2);
    const bool is_lower = get_lane() % 2;
#pragma unroll
    for (int token = 0; token < tokens; token++) {
        float sum = is_lower ? product.lower[token] : product.upper[token];
        sum += shuffle_xor(is_lower ? product.upper[token] : product.lower[token], 1);
        sum += shuffle_xor(sum, 2);
        if (token < plan.columns && get_lane() % 4 < 2) {
            float * partials = find_partials(((round*plan.columns + token) << plan.teams_log2) + team);
            partials[part*tile_rows + is_lower*half_tile_rows + get_lane()/4] = sum;
        }
        product.upper[token] = product.lower[token] = 0;
    }
}

template <typename Format, int tokens>
LW_INLINE void multiply_tiles(const GemvPlan & plan, const Assignment & assigned, bool has_waited) {
    const Matmul & op   = plan.op;
    const int      warp = get_warp();
    Ring<Format>   ring(plan, assigned, plan.shares[assigned.matrix], warp);
    Int8Product<Format, tokens> product(get_shared_memory() + plan.activations_offset, plan.token_stride, plan.columns,
                                        get_shared_memory());
    const float * input  = op.input + (op.routing.ids ? size_t(find_input_row(op.routing, assigned.column))*op.k : 0);
    const int     rounds = divide_up(take_max(0, ring.tiles - assigned.block), ring.tile_stride);
    Output output(plan, assigned, 0);
    if (!has_waited) {
        take_turn(plan);
    }
    ring.prefetch(plan.ahead);

    bool has_prefetched = false;
    for (int first_round = 0; first_round < rounds; first_round += plan.rounds_per_store) {
        output.read_addends();
        for (int round = first_round; round < take_min(rounds, first_round + plan.rounds_per_store); round++) {
            const int tile = ring.first_tile + round*ring.tile_stride;
            for (int first_unit = 0; first_unit < ring.units; first_unit += plan.slab_units) {
                if (round == 0 || plan.slab_units < ring.units) {
                    if (round > 0 || first_unit > 0) {
                        sync_block();
                    }
                    stage_activations<tokens>(plan, input, first_unit, warp);
                    sync_block();
                    start_next_kernel();
                }
                const int end_unit = tile < ring.tiles ? take_min(first_unit + plan.slab_units, ring.units) : 0;
#pragma unroll 1
                for (int unit = first_unit + ring.part; unit < end_unit; unit += ring.split) {
                    product.add_unit(ring.take(tile, unit), unit - first_unit);
                    if (ring.has_requested_all() && !has_prefetched) {
                        prefetch_later_weights(plan, assigned);
                        has_prefetched = true;
                    }
                }
            }
            write_partials(plan, product, round - first_round, warp);
        }
        sync_block();
        output.add_up_and_store(plan);
        if (first_round + plan.rounds_per_store < rounds) {
            output = Output(plan, assigned, first_round + plan.rounds_per_store);
            sync_block();
        }
    }
}

template <int tokens> __global__ void __launch_bounds__(threads, 2) gemv(LW_ARGUMENT GemvPlan plan) {
    const Matmul & op       = plan.op;
    Assignment     assigned = find_assignment(plan);
    const Matrix & matrix   = op.matrices[assigned.matrix];
    prefetch_norm_weights(op);
    if (threadIdx.x < zero_bytes/sizeof(uint4)) {
        store(get_shared_memory() + threadIdx.x*sizeof(uint4), uint4{});
    }

    const bool waits_first = op.routing.ids || !op.has_constant_weights;
    if (waits_first) {
        take_turn(plan);
    }
    if (op.routing.ids && assigned.column >= op.tokens*op.routing.slots) {
        return;
    }
    assigned.expert = op.routing.ids ? get_expert(op.routing, assigned.column) : 0;
    if (assigned.expert < 0) {
        for (int row = assigned.block*threads + threadIdx.x; row < matrix.rows; row += plan.shares[0].blocks*threads) {
            matrix.output[size_t(assigned.column)*matrix.rows + row] = 0;
        }
        return;
    }
    const auto multiply = [&](auto tag) { multiply_tiles<typename decltype(tag)::Format, tokens>(plan, assigned, waits_first); };
    LW_WITH_FORMAT(matrix.type, multiply)
}

}  // namespace

bool run_gemv(Gpu & gpu, const Matmul & op) {
    const std::optional<GemvPlan> plan = plan_gemv(gpu, op);
    if (!plan) {
        return false;
    }
    const auto kernel = plan->columns == 1 ? gemv<1> : plan->columns == 2 ? gemv<2> : plan->columns <= 4 ? gemv<4> : gemv<8>;
    launch(gpu, kernel, {plan->blocks, 1, threads, size_t(plan->shared_bytes)}, *plan);
    gpu.has_spacer = plan->is_spacer;
    return true;
}

}  // namespace lw

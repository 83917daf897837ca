// Matmuls for decode, with 1 to 8 tokens, which are bound by reading the weights.
//
// Formula: output[token][row] = sum over k of bf16(weights[row][k]) * bf16(input[token][k]), summed in F32.
// An RMS norm's weights are applied to the input, and its scale to the sums. Biases, a residual and a GLU follow.
//
// One block runs on each SM, and has one matrix or one chosen expert. Its warps form teams of `split`. In each round, a
// team multiplies one tile, and its warps take turns at the units. Each warp streams its units through a ring of slots.
// A block takes half of an SM where it can, so that the next kernel fills its rings while this one runs.
//
// Shared memory: the rings | the activations | the warps' partial sums, of two rounds | the input's squares, by unit.
// Activations that do not fit are staged again in each round, a slab of units at a time.
//
// Loop nest:
//   fill the rings, and wait for the previous kernel
//   for each round
//     for each step
//       stage the activations, unless they are there
//       move a unit from the ring to registers, refill its slot, and multiply
//     add the team's partial sums, and store them
#include <algorithm>
#include <climits>
#include <cstdlib>

#include "epilogue.cuh"
#include "tile.cuh"

namespace lw {
namespace {

#ifndef LW_GEMV_WARPS
#define LW_GEMV_WARPS 16
#endif
constexpr int warps      = LW_GEMV_WARPS;
constexpr int threads    = warps*warp_size;
constexpr int max_stages = 4;

int knob(const char * name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }  // TUNING

// The blocks that work on one matrix, or on each chosen expert.
struct Share {
    Tiling tiling;
    int    blocks;
    int    stages;  // slots in a ring
};

struct Plan {
    Matmul op;
    Share  shares[Matmul::max_matrices];
    int    columns;  // that a block multiplies
    int    units;
    int    split_log2;
    int    slab_units;
    int    token_stride;  // of the staged activations
    int    activations_offset, partials_offset, squares_offset;
};

struct Assignment {
    int matrix;
    int block;   // among those of its share
    int column;  // the first
};

LW_INLINE Assignment find_assignment(const Plan & plan) {
    Assignment assigned{0, int(blockIdx.x), 0};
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

// Keeps VRAM busy between this kernel's last read and the next one's first. The warps of `blocks` blocks share the work.
LW_INLINE void prefetch_later_weights(const Matmul & op, int expert, int block, int blocks) {
    if (get_lane() >= Matmul::max_prefetches) {
        return;
    }
    const Prefetch & prefetch = op.prefetches[get_lane()];
    const uint32_t   piece    = divide_up<uint32_t>(prefetch.bytes, blocks*warps*128)*128;
    const uint32_t   offset   = (threadIdx.x/warp_size*blocks + block)*piece;
    if (offset < prefetch.bytes) {
        prefetch_to_l2(prefetch.start + size_t(expert)*prefetch.expert_stride + offset, take_min(piece, prefetch.bytes - offset));
    }
}

// The norm's weights and the biases were last read a whole token ago.
LW_INLINE void prefetch_vector(const float * values, int count) {
    const int index = (threadIdx.x*gridDim.x + blockIdx.x)*32;
    if (values && index < count) {
        prefetch_line_to_l2(values + index);
    }
}

LW_INLINE float4 multiply_elements(float4 a, float4 b) { return {a.x*b.x, a.y*b.y, a.z*b.z, a.w*b.w}; }
LW_INLINE float  sum_squares(float4 v) { return v.x*v.x + v.y*v.y + v.z*v.z + v.w*v.w; }

// Converts one slab of the input to BF16. A warp takes one unit of one token at a time, and reads several before it waits.
LW_INLINE void stage_activations(const Plan & plan, const float * input, int lane_offset, int first_unit) {
    constexpr int batch = 4;
    const Matmul & op    = plan.op;
    const int      units = take_min(plan.slab_units, plan.units - first_unit);
    const int      warp  = get_warp();
    const auto     read  = [&](const float * row, int unit, int half) {
        const int k = unit*unit_weights + lane_offset + 4*half;
        return k < op.k ? load<float4>(row + k) : float4{};
    };
    const auto write = [&](int token, int unit, float4 low, float4 high) {
        const int offset = token*plan.token_stride + (unit - first_unit)*activation_bytes + 16*get_lane();
        store(get_shared_memory() + plan.activations_offset + offset, pack_activations(low, high));
    };

    if (op.norm.weights) {
        float * squares = reinterpret_cast<float *>(get_shared_memory() + plan.squares_offset);
        for (int unit = first_unit + warp; unit < first_unit + units; unit += warps) {
            const float4 low_weights = read(op.norm.weights, unit, 0), high_weights = read(op.norm.weights, unit, 1);
#pragma unroll 2
            for (int token = 0; token < plan.columns; token++) {
                const float4 low = read(input + token*op.k, unit, 0), high = read(input + token*op.k, unit, 1);
                write(token, unit, multiply_elements(low, low_weights), multiply_elements(high, high_weights));
                const float sum = sum_lanes(sum_squares(low) + sum_squares(high));
                if (get_lane() == 0) {
                    squares[token*plan.units + unit] = sum;
                }
            }
        }
        return;
    }
    for (int token = 0; token < plan.columns; token++) {
        for (int unit = first_unit + warp; unit < first_unit + units; unit += batch*warps) {
            float4 values[batch][2];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                values[i][0] = read(input + token*op.k, unit + i*warps, 0);
                values[i][1] = read(input + token*op.k, unit + i*warps, 1);
            }
#pragma unroll
            for (int i = 0; i < batch; i++) {
                if (unit + i*warps < first_unit + units) {
                    write(token, unit + i*warps, values[i][0], values[i][1]);
                }
            }
        }
    }
}

// The 16 lanes that store a token's rows call this together.
LW_INLINE float compute_norm_scale(const Plan & plan, int token) {
    const float * squares = reinterpret_cast<const float *>(get_shared_memory() + plan.squares_offset);
    float sum = 0;
    for (int unit = get_lane() % tile_rows; unit < plan.units; unit += tile_rows) {
        sum += squares[token*plan.units + unit];
    }
    return 1/sqrtf(sum_lanes<tile_rows>(sum)/plan.op.k + plan.op.norm.epsilon);
}

// Those of one round, as [token][warp][row].
LW_INLINE float * find_partials(const Plan & plan, int round) {
    return reinterpret_cast<float *>(get_shared_memory() + plan.partials_offset) + round % 2*plan.columns*warps*tile_rows;
}

LW_INLINE void write_partials(const Plan & plan, int round, int warp, float4 sums) {
    const int token = get_lane() % 4*2;
    float *   first = find_partials(plan, round) + (token*warps + warp)*tile_rows + get_lane()/4;
    if (token < plan.columns) {
        first[0]              = sums.x;
        first[half_tile_rows] = sums.z;
    }
    if (token + 1 < plan.columns) {
        first[warps*tile_rows]                  = sums.y;
        first[warps*tile_rows + half_tile_rows] = sums.w;
    }
}

// Adds the partial sums of one round. Half a warp takes one token of one team's tile, with a lane for each row.
LW_INLINE void store_results(const Plan & plan, const Assignment & assigned, int expert, int round) {
    const Matmul & op     = plan.op;
    const Matrix & matrix = op.matrices[assigned.matrix];
    const Share &  share  = plan.shares[assigned.matrix];
    const bool     is_glu = op.glu.activation != Activation::none;
    const int      teams_log2 = find_first_bit(warps) - plan.split_log2;
    const int      results    = plan.columns << teams_log2;
    const int      tile_row   = get_lane() % tile_rows;

    for (int first = 2*get_warp(); first < results; first += 2*warps) {
        const int index = take_min(first + get_lane()/tile_rows, results - 1);
        const int token = index >> teams_log2, team = index - (token << teams_log2);
        const int tile  = ((round << teams_log2) + team)*share.blocks + assigned.block;
        const int row   = take_min(tile*share.tiling.rows_apart, matrix.rows - share.tiling.rows_apart) +
            (tile_row & (share.tiling.rows_apart - 1));
        const bool is_new = row >= tile*share.tiling.rows_apart && first + get_lane()/tile_rows < results;

        const Matrix & source = is_glu ? op.matrices[tile_row/half_tile_rows] : matrix;
        const float    addend = is_new ? sum_addends(source, op.routing.ids ? expert : token, row) : 0.0f;
        const float * partials = find_partials(plan, round) + (token*warps + (team << plan.split_log2))*tile_rows + tile_row;
        float sum = 0;
#pragma unroll 4
        for (int part = 0; part < 1 << plan.split_log2; part++) {
            sum += partials[part*tile_rows];
        }
        if (op.norm.weights) {
            sum *= compute_norm_scale(plan, token);
        }
        sum += addend;
        if (is_glu) {
            sum = apply_glu(op.glu, sum, shuffle_xor(sum, half_tile_rows));
        }
        if (is_new && tile_row < share.tiling.rows_apart) {
            matrix.output[size_t(assigned.column + token)*matrix.rows + row] = sum;
        }
    }
}

LW_INLINE void wait_for_oldest_slot(int stages) {
    static_assert(max_stages == 4);
    stages == 1 ? wait_for_copies<0>() : stages == 2 ? wait_for_copies<1>() :
    stages == 3 ? wait_for_copies<2>() : wait_for_copies<3>();
    sync_warp();
}

// The next kernel starts only now, so that no SM gets two of its blocks while another is full.
LW_INLINE void take_turn() {
    wait_for_previous_kernel();
    start_next_kernel();
}

template <typename Format>
LW_INLINE void multiply_tiles(const Plan & plan, const Assignment & assigned, int expert, bool has_waited) {
    const Matmul & op    = plan.op;
    const Share &  share = plan.shares[assigned.matrix];
    const TileReader<Format> reader(op, op.matrices[assigned.matrix], share.tiling, expert);

    const int warp        = get_warp();
    const int split       = 1 << plan.split_log2;
    const int part        = warp & (split - 1);
    const int first_tile  = (warp >> plan.split_log2)*share.blocks + assigned.block;
    const int tile_stride = (warps >> plan.split_log2)*share.blocks;
    const int slot_bytes  = share.tiling.count_slot_bytes();
    uint8_t * const ring  = get_shared_memory() + warp*share.stages*slot_bytes;

    int next_tile = part < plan.units ? first_tile : share.tiling.tiles;
    int next_unit = part;
    const auto refill = [&](int slot) {
        if (next_tile < share.tiling.tiles) {
            reader.start_copy(ring + slot*slot_bytes, next_tile, next_unit);
            next_unit += split;
            if (next_unit >= plan.units) {
                next_unit = part;
                next_tile += tile_stride;
            }
        }
        commit_copies();
    };
#pragma unroll 1
    for (int slot = 0; slot < share.stages; slot++) {
        refill(slot);
    }
    if (!has_waited) {
        take_turn();
    }

    const float *   input = op.input + (op.routing.ids ? size_t(find_input_row(op.routing, assigned.column))*op.k : 0);
    const uint8_t * activations =
        get_shared_memory() + plan.activations_offset + take_min(get_lane()/4, plan.columns - 1)*plan.token_stride;
    bool has_prefetched = false;
    int  slot           = 0;
    for (int round = 0; round*tile_stride + assigned.block < share.tiling.tiles; round++) {
        const int tile = first_tile + round*tile_stride;
        float4    sums{};
        for (int first_unit = 0; first_unit < plan.units; first_unit += plan.slab_units) {
            if (round == 0 || plan.slab_units < plan.units) {
                if (first_unit > 0) {
                    sync_block();
                }
                stage_activations(plan, input, locate_activations<Format>(get_lane()), first_unit);
                sync_block();
            }
            const int end_unit = tile < share.tiling.tiles ? take_min(first_unit + plan.slab_units, plan.units) : 0;
            for (int unit = first_unit + part; unit < end_unit; unit += split) {
                wait_for_oldest_slot(share.stages);
                const Fragment<Format> fragment = reader.read(ring + slot*slot_bytes, tile, unit);
                sync_warp();
                refill(slot);
                slot = slot + 1 == share.stages ? 0 : slot + 1;
                fragment.template multiply<1>(activations + (unit - first_unit)*activation_bytes, 0, &sums);
            }
        }
        if (next_tile >= share.tiling.tiles && !has_prefetched) {
            const bool is_expert = op.routing.ids;
            prefetch_later_weights(op, expert, is_expert ? assigned.block : blockIdx.x, is_expert ? share.blocks : gridDim.x);
            has_prefetched = true;
        }
        write_partials(plan, round, warp, sums);
        sync_block();
        store_results(plan, assigned, expert, round);
        if (op.norm.weights && plan.slab_units < plan.units) {
            sync_block();  // the next round writes the squares again
        }
    }
}

__global__ void __launch_bounds__(threads, 2) gemv(LW_ARGUMENT Plan plan) {
    const Matmul &   op       = plan.op;
    const Assignment assigned = find_assignment(plan);
    const Matrix &   matrix   = op.matrices[assigned.matrix];
    prefetch_vector(op.norm.weights, op.k);

    const bool waits_first = op.routing.ids || !op.has_constant_weights;
    if (waits_first) {
        take_turn();
    }
    if (op.routing.ids && assigned.column >= op.tokens*op.routing.slots) {
        return;
    }
    const int expert = op.routing.ids ? get_expert(op.routing, assigned.column) : 0;
    if (expert < 0) {
        for (int row = assigned.block*threads + threadIdx.x; row < matrix.rows; row += plan.shares[0].blocks*threads) {
            matrix.output[size_t(assigned.column)*matrix.rows + row] = 0;
        }
        return;
    }
    const auto multiply = [&](auto tag) {
        multiply_tiles<typename decltype(tag)::Format>(plan, assigned, expert, waits_first);
    };
    LW_WITH_FORMAT(matrix.type, multiply)
}

int count_shares(const Matmul & op) { return op.glu.activation == Activation::none ? op.matrix_count : 1; }
int count_block_tiles(const Share & share) { return divide_up(share.tiling.tiles, share.blocks); }

// Gives each further block to the matrix whose blocks have the most to read. Returns the size of the grid.
int deal_blocks(Plan & plan, int sms) {
    const Matmul & op    = plan.op;
    Share * const  first = plan.shares;
    Share * const  end   = first + count_shares(op);
    for (Share * share = first; share < end; share++) {
        *share = {plan_tiling(op, op.matrices[share - first]), 1, 0};
    }
    if (op.routing.ids) {
        const int columns = op.tokens*op.routing.slots;
        first->blocks = std::max(1, sms/columns);
        return std::max(sms, columns);
    }
    const int blocks = std::max(sms, count_shares(op));
    for (int dealt = count_shares(op); dealt < blocks; dealt++) {
        std::max_element(first, end, [](const Share & a, const Share & b) {
            return int64_t(count_block_tiles(a))*a.tiling.row_bytes < int64_t(count_block_tiles(b))*b.tiling.row_bytes;
        })->blocks++;
    }
    return blocks;
}

// Divides `bytes` of shared memory, with rings of at least `stages`. False if that does not fit.
bool lay_out_memory(Plan & plan, int bytes, int stages) {
    int slot_bytes = 0;
    for (int i = 0; i < count_shares(plan.op); i++) {
        slot_bytes = std::max(slot_bytes, plan.shares[i].tiling.count_slot_bytes());
    }
    plan.squares_offset  = bytes - (plan.op.norm.weights ? divide_up(plan.columns*plan.units, 4)*16 : 0);
    plan.partials_offset = plan.squares_offset - 2*plan.columns*warps*tile_rows*int(sizeof(float));

    const int bytes_per_token = (plan.partials_offset - warps*stages*slot_bytes)/plan.columns - token_padding;
    const int units_that_fit  = bytes_per_token/activation_bytes;
    plan.slab_units = units_that_fit >= plan.units ? plan.units : units_that_fit >> plan.split_log2 << plan.split_log2;
    if (plan.slab_units <= 0) {
        return false;
    }
    plan.token_stride       = plan.slab_units*activation_bytes + token_padding;
    plan.activations_offset = plan.partials_offset - plan.columns*plan.token_stride;
    for (int i = 0; i < count_shares(plan.op); i++) {
        Share & share = plan.shares[i];
        share.stages = std::min(knob("LW_STAGES", max_stages), plan.activations_offset/(warps*share.tiling.count_slot_bytes()));
    }
    return true;
}

// The slowest block's time, in tenths of a step.
int estimate_time(const Plan & plan) {
    const int barrier = knob("LW_BARRIER", 2);
    const int staging = plan.slab_units < plan.units ? 5*divide_up(plan.columns*plan.units, warps) : 0;
    int       rounds  = 0;
    for (int i = 0; i < count_shares(plan.op); i++) {
        rounds = std::max(rounds, divide_up(count_block_tiles(plan.shares[i]), warps >> plan.split_log2));
    }
    return rounds*(10*divide_up(plan.units, 1 << plan.split_log2) + barrier + staging);
}

// Chooses the fastest split that fits. False if none does.
bool choose_split(Plan & plan, int bytes, int stages) {
    Plan candidate = plan;
    int  best_time = INT_MAX;
    for (candidate.split_log2 = knob("LW_MIN_SPLIT", 0); 1 << candidate.split_log2 <= warps; candidate.split_log2++) {
        if (lay_out_memory(candidate, bytes, stages) && estimate_time(candidate) <= best_time) {
            best_time = estimate_time(candidate);
            plan      = candidate;
        }
    }
    return best_time < INT_MAX;
}

}  // namespace

bool run_gemv(Gpu & gpu, const Matmul & op) {
    Plan plan{};
    plan.op      = op;
    plan.columns = op.routing.ids ? 1 : op.tokens;
    plan.units   = divide_up(op.k, unit_weights);
    const int blocks = deal_blocks(plan, gpu.sms);

    int        bytes     = int(gpu.share_sm(2));
    const bool fits_half = knob("LW_HALF", 1) && choose_split(plan, bytes, 1) && plan.slab_units == plan.units;
    if (!fits_half) {
        bytes = int(gpu.share_sm(1));
        if (!choose_split(plan, bytes, 1)) {
            return false;
        }
    }
    launch(gpu, gemv, {blocks, 1, threads, size_t(bytes)}, plan);
    return true;
}

}  // namespace lw

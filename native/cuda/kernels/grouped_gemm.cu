// The experts' matmuls in prefill, as one GEMM for each expert over the tokens that chose it.
//
// Formula: output[column][row] = sum over k of bf16(weights[expert][row][k]) * bf16(input[column][k]), summed in F32,
// where a column is one slot of one token. Biases and a GLU follow.
//
// Scratch memory: the input in BF16, padded to whole units | the columns, sorted by expert | the batches.
// A batch is up to 64 columns of one expert. The host never learns their number, and launches blocks for the most.
//
// Loop nest:
//   sort the columns into batches                          sort_columns
//   convert the input to BF16                              convert_input
//   for each batch, and each two tiles (one warp's)        grouped_gemm
//     for each unit
//       move the weights from the warp's slots to registers
//       start to copy the next unit's weights and activations
//       dequantize once, and multiply with each group of 8 columns
#include "bf16_product.cuh"
#include "epilogue.cuh"

namespace lw {
namespace {

constexpr int warps           = 8;
constexpr int warp_tiles      = 2;
constexpr int threads         = warps*warp_size;
constexpr int group_columns   = 8;
constexpr int max_groups      = 8;
constexpr int batch_columns   = max_groups*group_columns;
constexpr int column_stride   = bf16_unit_bytes + bf16_token_padding;
constexpr int buffer_bytes    = batch_columns*column_stride;
constexpr int sorting_threads = Matmul::max_experts + 1;

struct Batch {
    int expert;  // -1 for the columns that have none
    int first;   // in the sorted columns
    int columns;
};

struct Plan {
    Matmul    op;
    Tiling    tiling;
    int       units;
    int       max_batches;
    uint8_t * activations;
    int *     sorted;
    Batch *   batches;
};

// A counting sort in one block. The order within an expert varies, but no result depends on it.
__global__ void __launch_bounds__(sorting_threads) sort_columns(LW_ARGUMENT Plan plan) {
    const Routing & routing = plan.op.routing;
    const int       columns = plan.op.tokens*routing.slots;
    const int       bin     = threadIdx.x;  // the expert + 1
    int * const     counts  = reinterpret_cast<int *>(get_shared_memory());
    int * const     cursors = counts + sorting_threads;

    counts[bin] = 0;
    sync_block();
    wait_for_previous_kernel();
    start_next_kernel();
    for (int batch = threadIdx.x; batch < plan.max_batches; batch += sorting_threads) {
        plan.batches[batch].columns = 0;
    }
#pragma unroll 4
    for (int column = threadIdx.x; column < columns; column += sorting_threads) {
        add_atomically(counts + get_expert(routing, column) + 1, 1);
    }
    sync_block();

    if (bin <= routing.experts) {
        int first = 0, batch = 0;
        for (int earlier = 0; earlier < bin; earlier++) {
            first += counts[earlier];
            batch += divide_up(counts[earlier], batch_columns);
        }
        cursors[bin] = first;
        for (int taken = 0; taken < counts[bin]; taken += batch_columns) {
            plan.batches[batch++] = {bin - 1, first + taken, take_min(batch_columns, counts[bin] - taken)};
        }
    }
    sync_block();
#pragma unroll 4
    for (int column = threadIdx.x; column < columns; column += sorting_threads) {
        plan.sorted[add_atomically(cursors + get_expert(routing, column) + 1, 1)] = column;
    }
}

LW_SHARED_INLINE size_t count_input_rows(const Matmul & op) {
    return size_t(op.tokens)*(op.routing.has_input_per_slot ? op.routing.slots : 1);
}

// A warp converts one row.
__global__ void __launch_bounds__(threads) convert_input(LW_ARGUMENT Plan plan) {
    const size_t row = size_t(blockIdx.x)*warps + get_warp();
    wait_for_previous_kernel();
    if (row >= count_input_rows(plan.op)) {
        return;
    }
    const float * input = plan.op.input + row*plan.op.k;
#pragma unroll 4
    for (int k = 8*get_lane(); k < plan.units*unit_weights; k += unit_weights) {
        const uint4 values = k < plan.op.k ? pack_activations(load<float4>(input + k), load<float4>(input + k + 4)) : uint4{};
        store(plan.activations + (row*plan.units + k/unit_weights)*bf16_unit_bytes + locate_vector(8*get_lane()), values);
    }
}

// A lane has one row in each half of the tile, of two columns in each group. A column of -1 does not exist.
LW_INLINE void store_tile(const Plan & plan, int expert, int tile, const int (&columns)[2*max_groups],
        const float4 (&sums)[max_groups]) {
    const Matmul & op        = plan.op;
    const Matrix & matrix    = op.matrices[0];
    const bool     is_glu    = op.glu.activation != Activation::none;
    const int      new_rows  = tile*plan.tiling.rows_apart;
    const int      row       = take_min(new_rows, matrix.rows - plan.tiling.rows_apart) + get_lane()/4;
    const int      lower_row = is_glu ? row : row + half_tile_rows;
    const auto     read_bias = [&](const Matrix & source, int index) {
        const float * bias = expert < 0 ? nullptr : find_addend(source.addends[0], expert, index);
        return bias ? *bias : 0.0f;
    };
    const float upper_bias = read_bias(matrix, row), lower_bias = read_bias(op.matrices[is_glu], lower_row);
#pragma unroll
    for (int i = 0; i < 2*max_groups; i++) {
        const float upper  = (i % 2 ? sums[i/2].y : sums[i/2].x) + upper_bias;
        const float lower  = (i % 2 ? sums[i/2].w : sums[i/2].z) + lower_bias;
        const float result = is_glu ? apply_glu(op.glu, upper, lower) : upper;
        if (columns[i] >= 0 && row >= new_rows) {
            matrix.output[columns[i]*matrix.rows + row] = result;
        }
        if (columns[i] >= 0 && lower_row >= new_rows && !is_glu) {
            matrix.output[columns[i]*matrix.rows + lower_row] = lower;
        }
    }
}

// Shared memory: two buffers of activations | a slot for each tile.
template <typename Format>
LW_INLINE void multiply_batch(const Plan & plan, const Batch & batch, int first_tile,
                              float4 (&sums)[warp_tiles][max_groups]) {
    constexpr int warp_columns = batch_columns/warps;
    const TileReader reader(plan.op, plan.op.matrices[0], plan.tiling, batch.expert);
    const int       warp       = get_warp();
    const int       groups     = divide_up(batch.columns, 2*group_columns)*2;
    const int       slot_bytes = plan.tiling.count_slot_bytes();
    uint8_t * const buffers    = get_shared_memory();
    uint8_t * const slots      = buffers + 2*buffer_bytes + warp*warp_tiles*slot_bytes;

    // The batch's last column fills up its last groups.
    const int column    = plan.sorted[batch.first + take_min(get_lane() % warp_columns*warps + warp, batch.columns - 1)];
    const int input_row = find_input_row(plan.op.routing, column);
    const auto start_copies = [&](int unit) {
        const int lane = get_lane();
#pragma unroll
        for (int i = 0; i < warp_tiles; i++) {
            reader.start_copy<Format>(slots + i*slot_bytes, first_tile + i, unit, lane);
        }
        const uint8_t * source = plan.activations + unit*bf16_unit_bytes + 16*lane;
        uint8_t *       target = buffers + unit % 2*buffer_bytes + warp*column_stride + 16*lane;
#pragma unroll
        for (int i = 0; i < warp_columns; i++) {
            const size_t row = shuffle(input_row, i);
            if (i*warps + warp < groups*group_columns) {
                copy_async(target + i*warps*column_stride, source + row*(plan.units*bf16_unit_bytes));
            }
        }
        commit_copies();
    };

    start_copies(0);
    for (int unit = 0; unit < plan.units; unit++) {
        wait_for_copies<0>();
        sync_block();
        const auto read = [&](int i) { return reader.read<Format>(slots + i*slot_bytes, first_tile + i, unit, get_lane()); };
        const Fragment<Format> fragments[warp_tiles] = {read(0), read(1)};
        sync_warp();
        if (unit + 1 < plan.units) {
            start_copies(unit + 1);
        }
        const uint8_t * activations  = buffers + unit % 2*buffer_bytes + get_lane()/4*column_stride;
        constexpr int   group_stride = group_columns*column_stride;
        switch (groups) {
            case 2:  multiply_in_bf16<2>(fragments, activations, group_stride, get_lane(), sums); break;
            case 4:  multiply_in_bf16<4>(fragments, activations, group_stride, get_lane(), sums); break;
            case 6:  multiply_in_bf16<6>(fragments, activations, group_stride, get_lane(), sums); break;
            default: multiply_in_bf16<8>(fragments, activations, group_stride, get_lane(), sums); break;
        }
    }
}

template <typename Format> __global__ void __launch_bounds__(threads, 1) grouped_gemm(LW_ARGUMENT Plan plan) {
    const int batch_blocks = divide_up(plan.tiling.tiles, warps*warp_tiles);
    wait_for_previous_kernel();
    const Batch batch = plan.batches[blockIdx.x/batch_blocks];
    if (batch.columns == 0) {
        return;
    }
    const int first_tile = (blockIdx.x % batch_blocks*warps + get_warp())*warp_tiles;
    int       columns[2*max_groups];
#pragma unroll
    for (int i = 0; i < 2*max_groups; i++) {
        const int index = i/2*group_columns + get_lane() % 4*2 + i % 2;
        columns[i] = index < batch.columns ? plan.sorted[batch.first + index] : -1;
    }
    float4 sums[warp_tiles][max_groups] = {};
    if (batch.expert >= 0) {
        multiply_batch<Format>(plan, batch, first_tile, sums);
    }
#pragma unroll
    for (int tile = 0; tile < warp_tiles; tile++) {
        store_tile(plan, batch.expert, first_tile + tile, columns, sums[tile]);
    }
}

}  // namespace

bool run_grouped_gemm(Gpu & gpu, const Matmul & op) {
    const int columns = op.tokens*op.routing.slots;
    Plan      plan{};
    plan.op          = op;
    plan.tiling      = plan_tiling(op, op.matrices[0]);
    plan.units       = divide_up(op.k, unit_weights);
    plan.max_batches = columns/batch_columns + take_min(columns, op.routing.experts + 1);

    const size_t shared_bytes = 2*buffer_bytes + warps*warp_tiles*plan.tiling.count_slot_bytes();
    const size_t input_bytes  = count_input_rows(op)*plan.units*bf16_unit_bytes;
    if (shared_bytes > gpu.share_sm(1)) {
        return false;
    }
    plan.activations = static_cast<uint8_t *>(
        gpu.borrow_scratch(input_bytes + columns*sizeof(int) + plan.max_batches*sizeof(Batch)));
    if (!plan.activations) {
        return false;
    }
    plan.sorted  = reinterpret_cast<int *>(plan.activations + input_bytes);
    plan.batches = reinterpret_cast<Batch *>(plan.sorted + columns);

    launch(gpu, sort_columns, {1, 1, sorting_threads, 2*sorting_threads*sizeof(int)}, plan);
    launch(gpu, convert_input, {divide_up(int(count_input_rows(op)), warps), 1, threads, 0}, plan);
    const Grid grid{plan.max_batches*divide_up(plan.tiling.tiles, warps*warp_tiles), 1, threads, shared_bytes};
    const auto multiply = [&](auto tag) { launch(gpu, grouped_gemm<typename decltype(tag)::Format>, grid, plan); };
    LW_WITH_FORMAT(op.matrices[0].type, multiply)
    return true;
}

}  // namespace lw

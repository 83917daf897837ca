// The experts' matmuls in prefill, as one GEMM for each expert over the tokens that chose it.
//
// Formula: output[column][row] = sum over k of bf16(weights[expert][row][k]) * bf16(input[column][k]), summed in F32,
// where a column is one slot of one token. Biases and a GLU follow.
//
// Scratch memory: the input in BF16, padded to whole units | the columns, sorted by expert | the batches.
// A batch is up to 80 columns of one expert. The host never learns their number, and launches blocks for the most.
//
// Loop nest:
//   sort the columns into batches, and convert the input to BF16      prepare_batches
//   for each batch, and each two passes over its rows                 grouped_gemm
//     for each pass, in which a warp has two tiles
//       for each unit
//         move the weights from the warp's slots to registers
//         start to copy the next unit's weights and activations
//         dequantize once, and multiply with each group of 8 columns
//       store the results
#include "bf16_product.cuh"
#include "epilogue.cuh"

namespace lw {
namespace {

constexpr int warps             = 8;
constexpr int warp_tiles        = 2;
constexpr int pass_tiles        = warps*warp_tiles;
constexpr int block_tiles       = 2*pass_tiles;
constexpr int threads           = warps*warp_size;
constexpr int group_columns     = 8;
constexpr int max_groups        = 10;  // more would spill registers
constexpr int batch_columns     = max_groups*group_columns;
constexpr int column_stride     = bf16_unit_bytes + bf16_token_padding;
constexpr int buffer_bytes      = batch_columns*column_stride;
constexpr int columns_offset    = 2*buffer_bytes;
constexpr int slots_offset      = columns_offset + batch_columns*sizeof(int);
constexpr int preparing_threads = Matmul::max_experts + 1;
constexpr int preparing_warps   = preparing_threads/warp_size;

struct Batch {
    int expert;  // -1 for the columns that have none
    int first;   // in the sorted columns
    int columns;
};

struct Plan {
    Matmul    op;
    Tiling    tiling;
    int       units;
    int       input_rows;
    int       max_batches;
    uint8_t * activations;
    int *     sorted;
    Batch *   batches;
};

// A counting sort in one block. The order within an expert varies, but no result depends on it.
LW_INLINE void sort_columns(const Plan & plan) {
    const Routing & routing = plan.op.routing;
    const int       columns = plan.op.tokens*routing.slots;
    const int       bin     = threadIdx.x;  // the expert + 1
    int * const     counts  = reinterpret_cast<int *>(get_shared_memory());
    int * const     cursors = counts + preparing_threads;

    counts[bin] = 0;
    for (int batch = threadIdx.x; batch < plan.max_batches; batch += preparing_threads) {
        plan.batches[batch].columns = 0;
    }
    sync_block();
#pragma unroll 4
    for (int column = threadIdx.x; column < columns; column += preparing_threads) {
        add_atomically(counts + get_expert(routing, column) + 1, 1);
    }
    sync_block();

    if (counts[bin] > 0) {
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
    for (int column = threadIdx.x; column < columns; column += preparing_threads) {
        plan.sorted[add_atomically(cursors + get_expert(routing, column) + 1, 1)] = column;
    }
}

LW_INLINE void convert_input_row(const Plan & plan, size_t row) {
    const float * input = plan.op.input + row*plan.op.k;
#pragma unroll 4
    for (int unit = 0; unit < plan.units; unit++) {
        const int   k      = unit*unit_weights + 8*get_lane();
        const uint4 values = k < plan.op.k ? pack_activations(load<float4>(input + k), load<float4>(input + k + 4)) : uint4{};
        store(plan.activations + (row*plan.units + unit)*bf16_unit_bytes + locate_vector(8*get_lane()), values);
    }
}

// The first block sorts. In the others, each warp converts one row.
__global__ void __launch_bounds__(preparing_threads) prepare_batches(LW_ARGUMENT Plan plan) {
    wait_for_previous_kernel();
    if (blockIdx.x == 0) {
        sort_columns(plan);
    } else if (const int row = (blockIdx.x - 1)*preparing_warps + get_warp(); row < plan.input_rows) {
        convert_input_row(plan, row);
    }
}

// A lane has one row in each half of the tile, of two columns in each group.
LW_INLINE void store_tile(const Plan & plan, const Batch & batch, int tile, const float4 (&sums)[max_groups]) {
    const Matmul & op        = plan.op;
    const Matrix & matrix    = op.matrices[0];
    const bool     is_glu    = op.glu.activation != Activation::none;
    const int      new_rows  = tile*plan.tiling.rows_apart;
    const int      row       = take_min(new_rows, matrix.rows - plan.tiling.rows_apart) + get_lane()/4;
    const int      lower_row = is_glu ? row : row + half_tile_rows;
    const auto     read_bias = [&](const Matrix & source, int index) {
        const float * bias = batch.expert < 0 ? nullptr : find_addend(source.addends[0], batch.expert, index);
        return bias ? *bias : 0.0f;
    };
    const float upper_bias = read_bias(matrix, row), lower_bias = read_bias(op.matrices[is_glu], lower_row);
#pragma unroll
    for (int i = 0; i < 2*max_groups; i++) {
        const int index = i/2*group_columns + get_lane() % 4*2 + i % 2;
        if (index >= batch.columns) {
            break;
        }
        float *     output = matrix.output + load<int>(get_shared_memory() + columns_offset + index*sizeof(int))*matrix.rows;
        const float upper  = (i % 2 ? sums[i/2].y : sums[i/2].x) + upper_bias;
        const float lower  = (i % 2 ? sums[i/2].w : sums[i/2].z) + lower_bias;
        if (row >= new_rows) {
            output[row] = is_glu ? apply_glu(op.glu, upper, lower) : upper;
        }
        if (lower_row >= new_rows && !is_glu) {
            output[lower_row] = lower;
        }
    }
}

// Shared memory: two buffers of activations | the batch's columns | a slot for each tile of a pass.
template <typename Format> class BatchStream {
  public:
    LW_INLINE BatchStream(const Plan & plan, const Batch & batch, int warp) :
        plan(plan), reader(plan.op, plan.op.matrices[0], plan.tiling, take_max(batch.expert, 0)), warp(warp),
        groups(divide_up(batch.columns, 2*group_columns)*2) {
        // The batch's last column fills up its last groups.
        const int index  = get_lane() % warp_columns*warps + warp;
        const int column = plan.sorted[batch.first + take_min(index, batch.columns - 1)];
        if (get_lane() < warp_columns) {
            store(get_shared_memory() + columns_offset + index*sizeof(int), column);
        }
        input_row = find_input_row(plan.op.routing, column);
    }

    LW_INLINE void start_copies(int first_tile, int unit) {
        buffer ^= buffer_bytes;
#pragma unroll
        for (int i = 0; i < warp_tiles; i++) {
            reader.start_copy<Format>(find_slot(i), first_tile + i, unit, get_lane());
        }
        const uint8_t * source = plan.activations + unit*bf16_unit_bytes + 16*get_lane();
        uint8_t *       target = get_shared_memory() + buffer + warp*column_stride + 16*get_lane();
#pragma unroll
        for (int i = 0; i < warp_columns; i++) {
            const size_t row = shuffle(input_row, i);
            if (i*warps + warp < groups*group_columns) {
                copy_async(target + i*warps*column_stride, source + row*(plan.units*bf16_unit_bytes));
            }
        }
        commit_copies();
    }

    // Multiplies the unit that was copied last. `go_on` is called when its slots are free again.
    template <typename GoOn> LW_INLINE void multiply(int first_tile, int unit, float4 (&sums)[warp_tiles][max_groups], GoOn go_on) {
        wait_for_copies<0>();
        sync_block();
        const auto read = [&](int i) { return reader.read<Format>(find_slot(i), first_tile + i, unit, get_lane()); };
        const Fragment<Format> fragments[warp_tiles] = {read(0), read(1)};
        const uint8_t *        activations           = get_shared_memory() + buffer + get_lane()/4*column_stride;
        sync_warp();
        go_on();
        multiply_groups<2>(fragments, activations, sums);
    }

  private:
    static constexpr int warp_columns = batch_columns/warps;

    LW_INLINE uint8_t * find_slot(int index) const {
        return get_shared_memory() + slots_offset + (warp*warp_tiles + index)*plan.tiling.count_slot_bytes();
    }

    // There is code for each even number of groups.
    template <int count>
    LW_INLINE void multiply_groups(const Fragment<Format> (&fragments)[warp_tiles], const uint8_t * activations,
                                   float4 (&sums)[warp_tiles][max_groups]) const {
        if (count == max_groups || groups == count) {
            multiply_in_bf16<count>(fragments, activations, group_columns*column_stride, get_lane(), sums);
        } else if constexpr (count < max_groups) {
            multiply_groups<count + 2>(fragments, activations, sums);
        }
    }

    const Plan &     plan;
    const TileReader reader;
    const int        warp, groups;
    int              input_row;  // of this lane's column
    int              buffer = 0;
};

template <typename Format> __global__ void __launch_bounds__(threads, 1) grouped_gemm(LW_ARGUMENT Plan plan) {
    const int batch_blocks = divide_up(plan.tiling.tiles, block_tiles);
    wait_for_previous_kernel();
    const Batch batch = plan.batches[blockIdx.x/batch_blocks];
    if (batch.columns == 0) {
        return;
    }
    const int           warp        = get_warp();
    const int           block_start = blockIdx.x % batch_blocks*block_tiles;
    const int           end_tile    = take_min(block_start + block_tiles, plan.tiling.tiles) + warp*warp_tiles;
    BatchStream<Format> stream(plan, batch, warp);
    if (batch.expert >= 0) {
        stream.start_copies(block_start + warp*warp_tiles, 0);
    }
    sync_block();
#pragma unroll 1
    for (int tile = block_start + warp*warp_tiles; tile < end_tile; tile += pass_tiles) {
        float4 sums[warp_tiles][max_groups] = {};
#pragma unroll 1
        for (int unit = 0; unit < plan.units && batch.expert >= 0; unit++) {
            stream.multiply(tile, unit, sums, [&] {
                const bool ends_pass = unit + 1 == plan.units;
                if (!ends_pass || tile + pass_tiles < end_tile) {
                    stream.start_copies(ends_pass ? tile + pass_tiles : tile, ends_pass ? 0 : unit + 1);
                }
            });
        }
#pragma unroll
        for (int i = 0; i < warp_tiles; i++) {
            store_tile(plan, batch, tile + i, sums[i]);
        }
    }
}

}  // namespace

bool run_grouped_gemm(Gpu & gpu, const Matmul & op) {
    const int columns = op.tokens*op.routing.slots;
    Plan      plan{};
    plan.op          = op;
    plan.tiling      = plan_tiling(op, op.matrices[0]);
    plan.units       = divide_up(op.k, unit_weights);
    plan.input_rows  = op.routing.has_input_per_slot ? columns : op.tokens;
    plan.max_batches = columns/batch_columns + take_min(columns, op.routing.experts + 1);

    const size_t shared_bytes = slots_offset + pass_tiles*plan.tiling.count_slot_bytes();
    const size_t input_bytes  = size_t(plan.input_rows)*plan.units*bf16_unit_bytes;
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

    const int preparing_blocks = 1 + divide_up(plan.input_rows, preparing_warps);
    launch(gpu, prepare_batches, {preparing_blocks, 1, preparing_threads, 2*preparing_threads*sizeof(int)}, plan);
    const Grid grid{plan.max_batches*divide_up(plan.tiling.tiles, block_tiles), 1, threads, shared_bytes};
    const auto multiply = [&](auto tag) { launch(gpu, grouped_gemm<typename decltype(tag)::Format>, grid, plan); };
    LW_WITH_FORMAT(op.matrices[0].type, multiply)
    return true;
}

}  // namespace lw

// The experts' matmuls in prefill, as one GEMM for each expert over the tokens that chose it.
//
// Formula: output[column][row] = sum over k of bf16(weights[expert][row][k]) * bf16(input[column][k]), summed in F32,
// where a column is one slot of one token. Biases and a GLU follow.
//
// Scratch memory: the input in BF16, padded to whole units | the columns, sorted by expert | the batches.
// A batch is up to 128 columns of one expert. The host never learns their number, and launches blocks for the most.
//
// Loop nest:
//   sort the columns into batches, and convert the input to BF16     prepare_batches
//   for each batch, and each tile (one warp's)                       grouped_gemm
//     for each unit
//       move the weights from the warp's slot to registers
//       start to copy the next unit's weights and activations
//       dequantize, and multiply with all of the batch's columns
#include "bf16_product.cuh"
#include "epilogue.cuh"

namespace lw {
namespace {

constexpr int warps             = 16;
constexpr int threads           = warps*warp_size;
constexpr int column_multiple   = 4*group_columns;
constexpr int max_batch_columns = max_groups*group_columns;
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
    int       batch_columns;  // the most that fit in shared memory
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
    int2 * const    totals  = reinterpret_cast<int2 *>(get_shared_memory());  // the columns, and the batches
    int * const     cursors = reinterpret_cast<int *>(totals + preparing_threads);

    cursors[bin] = 0;
    sync_block();
    for (int batch = threadIdx.x; batch < plan.max_batches; batch += preparing_threads) {
        plan.batches[batch].columns = 0;
    }
#pragma unroll 8
    for (int column = threadIdx.x; column < columns; column += preparing_threads) {
        add_atomically(cursors + get_expert(routing, column) + 1, 1);
    }
    sync_block();
    const int count = cursors[bin], batches = divide_up(count, plan.batch_columns);
    totals[bin] = {count, batches};
    sync_block();

    int first = 0, batch = 0;
    for (int earlier = 0; earlier < bin && count > 0; earlier++) {
        first += totals[earlier].x;
        batch += totals[earlier].y;
    }
    cursors[bin] = first;
    // An expert's batches are about equal, since a small one would wait for its dequantizing.
    for (int left = count, batches_left = batches; batches_left > 0; batches_left--) {
        const int size = take_min(left, divide_up(left, batches_left*column_multiple)*column_multiple);
        plan.batches[batch++] = {bin - 1, first + count - left, size};
        left -= size;
    }
    sync_block();
#pragma unroll 8
    for (int column = threadIdx.x; column < columns; column += preparing_threads) {
        plan.sorted[add_atomically(cursors + get_expert(routing, column) + 1, 1)] = column;
    }
}

LW_SHARED_INLINE size_t count_input_rows(const Matmul & op) {
    return size_t(op.tokens)*(op.routing.has_input_per_slot ? op.routing.slots : 1);
}

// The first block sorts. In the others, a warp converts one row.
template <typename Format> __global__ void __launch_bounds__(preparing_threads) prepare_batches(LW_ARGUMENT Plan plan) {
    wait_for_previous_kernel();
    if (blockIdx.x == 0) {
        sort_columns(plan);
        return;
    }
    const size_t row = size_t(blockIdx.x - 1)*preparing_warps + get_warp();
#pragma unroll 4
    for (int unit = 0; unit < plan.units && row < count_input_rows(plan.op); unit++) {
        const int   k      = unit*unit_weights;
        const uint4 values = pack_activations<Format>(plan.op.input + row*plan.op.k + k, plan.op.k - k, get_lane());
        store(plan.activations + (row*plan.units + unit)*bf16_unit_bytes + 16*get_lane(), values);
    }
}

// A lane has one row in each half of the tile, of two columns in each group. A column of -1 does not exist.
LW_INLINE void store_tile(const Plan & plan, const Batch & batch, int tile, const int * columns,
                          const float4 (&sums)[max_groups]) {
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
    const auto  store_column = [&](int column, float upper, float lower) {
        const float result = is_glu ? apply_glu(op.glu, upper, lower) : upper;
        if (column >= 0 && row >= new_rows) {
            matrix.output[column*matrix.rows + row] = result;
        }
        if (column >= 0 && lower_row >= new_rows && !is_glu) {
            matrix.output[column*matrix.rows + lower_row] = lower;
        }
    };
#pragma unroll
    for (int group = 0; group < max_groups; group++) {
        if (group*group_columns < batch.columns) {
            const int2 own = load<int2>(columns + group*group_columns + get_lane() % 4*2);
            store_column(own.x, sums[group].x + upper_bias, sums[group].z + lower_bias);
            store_column(own.y, sums[group].y + upper_bias, sums[group].w + lower_bias);
        }
    }
}

// Shared memory: two units of activations | a slot for each warp | the batch's columns.
struct SharedLayout {
    int panel_bytes, slot_bytes;

    LW_SHARED_INLINE explicit SharedLayout(const Plan & plan) :
        panel_bytes(plan.batch_columns*panel_column_bytes), slot_bytes(plan.tiling.count_slot_bytes()) {}

    LW_SHARED_INLINE int locate_panel(int unit, int panel) const { return (unit % 2*unit_panels + panel)*panel_bytes; }
    LW_SHARED_INLINE int locate_slot(int warp) const { return 2*unit_panels*panel_bytes + warp*slot_bytes; }
    LW_SHARED_INLINE int locate_columns() const { return locate_slot(warps); }
    LW_SHARED_INLINE int count_bytes() const { return locate_columns() + max_batch_columns*sizeof(int); }
};

template <typename Format, int groups>
LW_INLINE void multiply_batch(const Plan & plan, const Batch & batch, int tile, float4 (&sums)[max_groups]) {
    const SharedLayout layout(plan);
    const TileReader   reader(plan.op, plan.op.matrices[0], plan.tiling, batch.expert);
    const int          warp   = get_warp();
    uint8_t * const    shared = get_shared_memory();
    uint8_t * const    slot   = shared + layout.locate_slot(warp);
    reader.start_copy<Format>(slot, tile, 0, get_lane());

    // The warps take turns at the columns, and the batch's last one fills up its groups.
    const int      column     = plan.sorted[batch.first + take_min(get_lane()*warps + warp, batch.columns - 1)];
    const uint32_t input_unit = find_input_row(plan.op.routing, column)*plan.units;
    const auto copy_activations = [&](int unit) {
        const uint8_t * source = plan.activations + (unit*bf16_unit_bytes + 16*get_lane());
        uint8_t *       target = shared + layout.locate_panel(unit, get_lane()/8) + locate_vector(warp, get_lane() % 8);
#pragma unroll
        for (int i = 0; i < groups*group_columns/warps; i++) {
            copy_async(target + i*warps*panel_column_bytes, source + size_t(shuffle(input_unit, i))*bf16_unit_bytes);
        }
        commit_copies();
    };

    copy_activations(0);
#pragma unroll 1
    for (int unit = 0; unit < plan.units; unit++) {
        wait_for_copies<0>();
        publish_panels();
        sync_warp();
        const Fragment<Format> fragment = reader.read<Format>(slot, tile, unit, get_lane());
        sync_block();
        if (unit + 1 < plan.units) {
            reader.start_copy<Format>(slot, tile, unit + 1, get_lane());
            copy_activations(unit + 1);
        }
#pragma unroll
        for (int run = 0; run < unit_panels; run++) {
            multiply_panel<groups>(sums, fragment, run, shared + layout.locate_panel(unit, run));
        }
    }
}

template <typename Format> __global__ void __launch_bounds__(threads, 1) grouped_gemm(LW_ARGUMENT Plan plan) {
    const int batch_blocks = divide_up(plan.tiling.tiles, warps);
    wait_for_previous_kernel();
    const Batch batch = plan.batches[blockIdx.x/batch_blocks];
    if (batch.columns == 0) {
        return;
    }
    int * const columns = reinterpret_cast<int *>(get_shared_memory() + SharedLayout(plan).locate_columns());
    if (const int index = threadIdx.x; index < max_batch_columns) {
        columns[index] = index < batch.columns ? plan.sorted[batch.first + index] : -1;
    }
    const int tile             = blockIdx.x % batch_blocks*warps + get_warp();
    float4    sums[max_groups] = {};
    switch (pin(batch.expert < 0 ? 0 : divide_up(batch.columns, column_multiple))) {
        case 0:  sync_block(); break;
        case 1:  multiply_batch<Format, 4>(plan, batch, tile, sums); break;
        case 2:  multiply_batch<Format, 8>(plan, batch, tile, sums); break;
        case 3:  multiply_batch<Format, 12>(plan, batch, tile, sums); break;
        default: multiply_batch<Format, 16>(plan, batch, tile, sums); break;
    }
    store_tile(plan, batch, tile, columns, sums);
}

}  // namespace

bool run_grouped_gemm(Gpu & gpu, const Matmul & op) {
    Plan plan{};
    plan.op            = op;
    plan.tiling        = plan_tiling(op, op.matrices[0]);
    plan.units         = divide_up(op.k, unit_weights);
    plan.batch_columns = max_batch_columns;
    while (size_t(SharedLayout(plan).count_bytes()) > gpu.share_sm(1)) {
        plan.batch_columns -= column_multiple;
        if (plan.batch_columns < max_batch_columns/2) {
            return false;
        }
    }
    const int    columns     = op.tokens*op.routing.slots;
    const size_t input_bytes = count_input_rows(op)*plan.units*bf16_unit_bytes;
    plan.max_batches = columns/plan.batch_columns + take_min(columns, op.routing.experts + 1);
    plan.activations = static_cast<uint8_t *>(
        gpu.borrow_scratch(input_bytes + columns*sizeof(int) + plan.max_batches*sizeof(Batch)));
    if (!plan.activations) {
        return false;
    }
    plan.sorted  = reinterpret_cast<int *>(plan.activations + input_bytes);
    plan.batches = reinterpret_cast<Batch *>(plan.sorted + columns);

    const Grid preparing{1 + divide_up(int(count_input_rows(op)), preparing_warps), 1, preparing_threads,
                         preparing_threads*(sizeof(int2) + sizeof(int))};
    const Grid multiplying{plan.max_batches*divide_up(plan.tiling.tiles, warps), 1, threads,
                           size_t(SharedLayout(plan).count_bytes())};
    const auto launch_both = [&](auto tag) {
        launch(gpu, prepare_batches<typename decltype(tag)::Format>, preparing, plan);
        launch(gpu, grouped_gemm<typename decltype(tag)::Format>, multiplying, plan);
    };
    LW_WITH_FORMAT(op.matrices[0].type, launch_both)
    return true;
}

}  // namespace lw

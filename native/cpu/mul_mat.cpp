// GGML_OP_MUL_MAT with quantized weights and F32 activations. experts.h does the same for MoE experts.
//
// Formula: dst[column][row] = sum over k of weights[row][k] * activations[column][k]. A column is one token.
// With both sides quantized (quants.h, activations.h), each group of weights adds
//   weight_scale * (activation_scale * dot + offset)         in a format with a zero point
//   weight_scale * activation_scale * dot + min * offset     in a format with mins
// where dot is the integer dot product of the group's quants.
//
// Layout: the weights are read where they lie in the memory-mapped GGUF file. Upstream first repacks them, which
// delays the first token and doubles their memory. MatmulWork lists what the work buffer holds.
//
// Loop nest:
//   each thread quantizes its share of the activations
//   up to 8 columns (decode):   parallel for each range of rows:                    gemv.h
//   more (prefill):             parallel for each batch of tiles and panel of rows: gemm.h
//
// In a small GEMV, each thread quantizes all of the activations instead, and takes one range of rows.
//
// Those two files give their inner loops and register budgets. With AMX, gemm_amx.h takes the larger batches.
#include "experts.h"
#include "gemm_amx.h"
#include "operations.h"

namespace lw {
namespace {

constexpr int max_private_superblocks = 32;

// The chunks shrink from round to round, so that no thread waits long for the last one.
void run_gemv(const RowKernels &kernels, const ggml_compute_params *params, const Operands &op) {
    constexpr int sixteenths_before[chunks_per_thread + 1] = {0, 8, 13, 15, 16};  // each round
    const int64_t threads = params->nth;
    const int64_t lines = ceil_div(op.rows, 16);  // 16 results are a cache line, and no two threads should write to the same one
    const bool is_even = ggml_is_numa() || lines < 16 * threads;  // under NUMA, a thread's chunks are consecutive
    const int64_t chunks = min(lines, chunks_per_thread * threads);

    const auto find_first_line = [&](int64_t chunk) {
        if (is_even || chunk == chunks) {
            return lines * chunk / chunks;
        }
        const int *round = sixteenths_before + chunk / threads;
        return lines * (round[0] * threads + chunk % threads * (round[1] - round[0])) / (16 * threads);
    };
    parallel_for(params, chunks, [&](int64_t chunk) {
        gemv_rows(kernels, op, 16 * find_first_line(chunk), min(16 * find_first_line(chunk + 1), op.rows));
    });
}

// A matmul that takes a few microseconds, beside which a barrier and a counter of chunks would show.
bool is_small_gemv(const ggml_tensor *node, int threads) {
    constexpr size_t max_thread_bytes = 512 << 10;
    const int64_t superblocks = ggml_nrows(node) * ceil_div(node->src[0]->ne[0], superblock_size);
    return ggml_nrows(node) <= max_gemv_columns && superblocks <= max_private_superblocks &&
           node->ne[0] * node->src[0]->nb[1] <= threads * max_thread_bytes;
}

void run_small_gemv(const MatmulKernels &kernels, const ggml_compute_params *params, const ggml_tensor *node) {
    Column columns[max_gemv_columns];
    const Operands op(node->src[0], 0, columns, ggml_nrows(node));
    const auto find_start = [&](int64_t thread) { return min(op.rows, ceil_div(op.rows, 16) * thread / params->nth * 16); };
    const int64_t begin = find_start(params->ith);
    for (int offset = 0; offset < l2_prefetch_distance; offset += cache_line) {
        __builtin_prefetch(op.weights + begin * op.row_bytes + offset, 0, into_l2);
    }

    QuantizedActivations activations[max_private_superblocks];
    for (int64_t i = 0; i < op.column_count; i++) {
        columns[i] = {activations + i * op.count_superblocks(), get_column(node, i)};
    }
    quantize_activations(kernels, node->src[1], 0, op.column_count * op.count_superblocks(), activations, op.count_superblocks());
    gemv_rows(kernels.gemv, op, begin, find_start(params->ith + 1));
}

void run_gemm(const PanelKernels &kernels, const ggml_compute_params *params, const Operands &op, Panel &panel) {
    const int64_t panels = ceil_div(op.rows, panel_rows);
    const int64_t tiles = ceil_div(op.column_count, tile_columns);
    // Each batch unpacks the weights again. So the tiles are split only to give the threads enough chunks, or to fit
    // Panel::sums, and then evenly.
    const int64_t wanted_batches = min(tiles, ceil_div(chunks_per_thread * params->nth, panels));
    const int64_t wanted_batch_tiles = ceil_div(tiles, wanted_batches);
    const int64_t batches = ceil_div(tiles, min(wanted_batch_tiles, max_batch_tiles));
    const int64_t batch_columns = ceil_div(tiles, batches) * tile_columns;
    parallel_for(params, panels * ceil_div(op.column_count, batch_columns), [&](int64_t chunk) {
        const int64_t first = chunk / panels * batch_columns;
        Operands batch = op;
        batch.columns += first;
        batch.column_count = min(batch_columns, op.column_count - first);
        gemm_panel(kernels, batch, panel, chunk % panels * panel_rows, params->nth * panel_rows);
    });
}

}  // namespace

bool supports_weights(const ggml_tensor *node) {
    const ggml_tensor *weights = node->src[0];
    const bool is_one_matrix = weights->ne[2] == 1 && weights->ne[3] == 1;
    return find_kernels(weights->type) && !ggml_is_empty(weights) &&
           weights->ne[0] % sizeof(Ints) == 0 &&  // a row is whole vectors of quants
           weights->nb[0] == ggml_type_size(weights->type) &&
           (is_one_matrix || node->op == GGML_OP_MUL_MAT_ID);
}

size_t mul_mat_work_size(const ggml_tensor *node, int threads) {
    if (!has_f32_columns(node) || !supports_weights(node)) {
        return 0;
    }
#ifdef __AMX_TILE__
    if (amx::takes_quantized(node)) {
        return cache_line + amx::count_quantized_work_bytes(node, threads);
    }
#endif
    return cache_line + MatmulWork::count_bytes(node, threads);
}

void compute_mul_mat(const ggml_compute_params *params, ggml_tensor *node) {
    const ggml_type type = node->src[0]->type;
#ifdef __AMX_TILE__
    if (amx::takes_quantized(node)) {
        return amx::multiply_quantized(*find_kernels(type), params, node);
    }
#endif
    const int64_t count = ggml_nrows(node);
    const MatmulKernels &kernels = count <= max_gemv_columns ? *find_kernels(type) : *find_gemm_kernels(type);
    if (is_small_gemv(node, params->nth)) {
        return run_small_gemv(kernels, params, node);
    }
    const MatmulWork work(node, params->nth, align_work_buffer(params));
    // parallel_for's barrier waits for the other threads' shares.
    for (int64_t i = count * params->ith / params->nth; i < count * (params->ith + 1) / params->nth; i++) {
        work.columns[i] = {work.activations + i * work.column_stride, get_column(node, i)};
    }
    quantize_share(kernels, params, node->src[1], work);

    const Operands op(node->src[0], 0, work.columns, count);
    if (count <= max_gemv_columns) {
        run_gemv(kernels.gemv, params, op);
    } else {
        run_gemm(kernels.gemm, params, op, work.panels[params->ith]);
    }
}

size_t mul_mat_id_work_size(const ggml_tensor *node, int threads) {
    const size_t size = mul_mat_work_size(node, threads);
    return size ? size + node->src[0]->ne[2] * sizeof(ExpertColumns) : 0;
}

void compute_mul_mat_id(const ggml_compute_params *params, ggml_tensor *node) {
    run_experts(*find_kernels(node->src[0]->type), params, node, chunks_per_thread * params->nth);
}

}  // namespace lw

// GGML_OP_MUL_MAT_ID: the matmuls of a MoE layer, in which each token uses a few of many experts.
//
// Formula: dst[token][slot] = weights[ids[token][slot]] * activations[token][slot], or zeros where the id is -1.
// The activations may have one slot, which then serves all of the token's experts, and is quantized only once.
//
// Layout: as in mul_mat.cpp. The table of columns is sorted by expert, so an expert's tokens are neither gathered nor
// scattered. After it come the experts that have a token, each with its range of that table.
//
// Loop nest:
//   the first thread sorts the columns, and each thread quantizes its share of the activations
//   parallel for each expert with a token, and range of its rows
//     up to 8 tokens:   gemv.h
//     more:             gemm.h, for each batch of tokens and panel of rows
#pragma once

#include "matmul_kernels.h"

namespace lw {
namespace {

// Experts get very different numbers of tokens, so the threads finish together only if the chunks are small.
constexpr int max_prefill_chunk_rows = 256;

struct ExpertColumns {
    int32_t expert, first, count;
};

// A counting sort. `ranges` has room for every expert. Those without a token end up last, with a count of 0.
void sort_by_expert(const ggml_tensor *node, const MatmulWork &work, ExpertColumns *ranges) {
    const ggml_tensor *source = node->src[1];
    const ggml_tensor *ids = node->src[2];
    const int32_t experts = static_cast<int32_t>(node->src[0]->ne[2]);
    const auto for_each_choice = [&](auto body) {
        for (int64_t token = 0; token < ids->ne[1]; token++) {
            for (int64_t slot = 0; slot < ids->ne[0]; slot++) {
                const int32_t id = load<int32_t>(static_cast<char *>(ids->data) + token * ids->nb[1] + slot * ids->nb[0]);
                body(token, slot, id >= 0 && id < experts ? &ranges[id] : nullptr);
            }
        }
    };

    std::memset(ranges, 0, experts * sizeof(ExpertColumns));
    for_each_choice([](int64_t, int64_t, ExpertColumns *range) {
        if (range) {
            range->count++;
        }
    });
    for (int32_t expert = 0, first = 0; expert < experts; expert++) {
        const int32_t count = ranges[expert].count;
        ranges[expert] = {expert, first, 0};
        first += count;
    }
    for_each_choice([&](int64_t token, int64_t slot, ExpertColumns *range) {
        float *results = reinterpret_cast<float *>(static_cast<char *>(node->data) + token * node->nb[2] + slot * node->nb[1]);
        if (range) {
            const int64_t source_column = token * source->ne[1] + slot % source->ne[1];
            work.columns[range->first + range->count++] = {work.activations + source_column * work.column_stride, results};
        } else {
            std::memset(results, 0, node->ne[0] * sizeof(float));
        }
    });

    int32_t used = 0;
    for (int32_t expert = 0; expert < experts; expert++) {
        const ExpertColumns range = ranges[expert];
        ranges[expert].count = 0;
        if (range.count > 0) {
            ranges[used++] = range;
        }
    }
}

// Computes rows [begin, end) for all of an expert's tokens.
void multiply_expert(const MatmulKernels &kernels, const Operands &op, Panel &panel, int64_t begin, int64_t end) {
    if (op.column_count <= max_gemv_columns) {
        gemv_rows(kernels.gemv, op, begin, end);
        return;
    }
    constexpr int max_batch_columns = max_batch_tiles * tile_columns;
    for (int64_t first = 0; first < op.column_count; first += max_batch_columns) {
        Operands batch = op;
        batch.columns += first;
        batch.column_count = min(max_batch_columns, op.column_count - first);
        for (int64_t row = begin; row < end; row += panel_rows) {
            gemm_panel(kernels.gemm, batch, panel, row, panel_rows);
        }
    }
}

void run_experts(const MatmulKernels &kernels, const ggml_compute_params *params, const ggml_tensor *node,
                 int64_t wanted_chunks) {
    const ggml_tensor *weights = node->src[0];
    const MatmulWork work(node, params->nth, align_work_buffer(params));
    auto *ranges = reinterpret_cast<ExpertColumns *>(work.end);
    if (params->ith == 0) {
        sort_by_expert(node, work, ranges);
    }
    quantize_share(kernels, params, node->src[1], work);  // parallel_for's barrier waits for the other threads

    const int64_t rows = weights->ne[1];
    const int64_t most_used = min(weights->ne[2], ggml_nrows(node));
    int64_t chunk_rows = ceil_div(ceil_div(rows, ceil_div(wanted_chunks, most_used)), panel_rows) * panel_rows;
    if (node->ne[2] > max_gemv_columns) {
        chunk_rows = min(chunk_rows, max_prefill_chunk_rows);
    }
    const int64_t chunks_per_expert = ceil_div(rows, chunk_rows);
    parallel_for(params, most_used * chunks_per_expert, [&](int64_t chunk) {
        const ExpertColumns &range = ranges[chunk / chunks_per_expert];
        if (range.count > 0) {
            const Operands op(weights, range.expert, work.columns + range.first, range.count);
            const int64_t begin = chunk % chunks_per_expert * chunk_rows;
            multiply_expert(kernels, op, work.panels[params->ith], begin, min(begin + chunk_rows, rows));
        }
    });
}

}  // namespace
}  // namespace lw

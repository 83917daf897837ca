// Matmul with 1 to 8 columns, as in token generation (decode). Memory bandwidth bounds it, so the weights are
// streamed as they lie, and unpacked once for four columns.
//
// Formula: dst[column][row] = sum over k of weights[row][k] * activations[column][k], by groups as in mul_mat.cpp.
//
// Layout: lanes run along k. The weights are arranged in quads like the activations (activations.h), so each lane sums
// one run of 16, and is scaled once for it.
//
// Loop nest:
//   for each 8 rows                                gemv_rows
//     for each span of superblocks, and 4 columns  a span's activations stay in the L1 cache
//       for each of the 8 rows                     dot_rows
//         for each superblock and quad             accumulate_superblock
//           unpack the quants                      quads.h
//           for each column
//             sums[column] += dot(quants, activations) * activation_scale * weight_scale
//     for each column
//       reduce the 8 rows' sums together, and store them
//
// Registers: 4 vectors of quants, 1 or 2 of scales, 2 for the dot product, and one sum for each of 1 or 4 columns.
// The rest hold the format's constants.
#pragma once

#include "operands.h"
#include "quads.h"

namespace lw {
namespace {

constexpr int max_gemv_columns = 8;
constexpr int shared_columns = 4;
constexpr int span_superblocks = 8;
// In bytes.
constexpr int l2_prefetch_distance = 8192;
constexpr int direct_prefetch_distance = 4096;

// Adds the first `blocks` blocks of one superblock to the sums of each column.
template <typename Format, int count>
LW_INLINE void accumulate_superblock(const typename Format::Block *weights, int blocks,
                                     const QuantizedActivations *const (&columns)[count], int64_t superblock,
                                     ptrdiff_t bytes_ahead, bool is_direct, Floats (&sums)[count]) {
    if (count > 1 || !is_direct) {
        prefetch_weights<Format, into_l2>(weights, bytes_ahead, blocks);
        prefetch_weights<Format, into_l1>(weights, bytes_ahead / 8, blocks);  // with spans, that is the next row
    } else {
        prefetch_weights<Format, into_l1>(weights, direct_prefetch_distance, blocks);
    }
    const Scales groups = Format::load_scales(weights, blocks);

    LW_UNROLL for (int quad = 0; quad < quads_per_superblock; quad++) {
        if (quad * blocks_per_quad >= blocks) {
            break;
        }
        const Floats mins = spread_groups<Format::group_size>(groups.mins, quad);
        const Floats scales = spread_groups<Format::group_size>(groups.scales, quad);
        const WeightQuad unpacked = load_quad(Format{}, weights, blocks, quad, scales);

        LW_UNROLL for (int column = 0; column < count; column++) {
            const Quad &activations = columns[column][superblock].quads[quad];
            DotOf<Format> dot;
            LW_UNROLL for (int i = 0; i < 4; i++) {
                dot.accumulate(unpacked.quants[i], activations.quants[i], i, 4);
            }
            Floats &sum = sums[column];
            if constexpr (Format::has_mins) {
                sum = fmadd(dot.get_sums() * activations.scales, unpacked.scales, fmadd(mins, activations.offsets, sum));
            } else {
                sum = fmadd(fmadd(dot.get_sums(), activations.scales, activations.offsets), unpacked.scales, sum);
            }
        }
    }
}

using RowSums = __m256[8];  // of one column; each is still spread over its lanes

// A part of a matmul: up to 8 rows, some of their superblocks, and `count` columns.
struct Span {
    int64_t first_row;
    int row_count;
    int64_t first_superblock, end_superblock;
    int first_column;
    ptrdiff_t bytes_ahead;  // where to prefetch
    bool is_direct;         // whether one column's weights are prefetched only once, to L1
};

// Adds the span's dot products to `results`. Columns past the end repeat the last one.
template <typename Format, int count> LW_NOINLINE void dot_rows(const Operands &op, const Span &span, RowSums *results) {
    const QuantizedActivations *columns[count];
    LW_UNROLL for (int i = 0; i < count; i++) {
        columns[i] = op.columns[min(span.first_column + i, op.column_count - 1)].activations;
    }
    const int64_t first = span.first_superblock;
    const int64_t end = min(span.end_superblock, op.blocks / blocks_per_superblock);
    // Only a format with structs of 32 weights can end a row with a partial superblock.
    const bool has_tail = Format::structs_per_superblock > 1 && end < span.end_superblock;
    const int tail_blocks = has_tail ? op.count_blocks(end) : 0;
    const ptrdiff_t ahead = span.bytes_ahead;
    const bool is_direct = span.is_direct;
    const char *row_start = reinterpret_cast<const char *>(op.get_weights<Format>(span.first_row, first));
    const size_t row_bytes = op.row_bytes;

    for (int row = 0, row_count = span.row_count; row < row_count; row++, row_start += row_bytes) {
        const auto *weights = reinterpret_cast<const typename Format::Block *>(row_start);
        Floats sums[count] = {};
        for (int64_t superblock = first; superblock < end; superblock++) {
            accumulate_superblock<Format>(weights, blocks_per_superblock, columns, superblock, ahead, is_direct, sums);
            weights += Format::structs_per_superblock;
        }
        if (tail_blocks == 2) {  // specialized: it is the commonest tail, and the general form would waste most on it
            accumulate_superblock<Format>(weights, 2, columns, end, ahead, is_direct, sums);
        } else if (tail_blocks) {
            accumulate_superblock<Format>(weights, tail_blocks, columns, end, ahead, is_direct, sums);
        }
        LW_UNROLL for (int column = 0; column < count; column++) {
            results[column][row] += fold_to_256(sums[column]);
        }
    }
}

// What gemv_rows needs of a format.
struct RowKernels {
    decltype(&dot_rows<Q4_0, 1>) for_one_column, for_shared_columns;
};

// Computes rows [begin, end) of every column.
void gemv_rows(const RowKernels &kernels, const Operands &op, int64_t begin, int64_t end) {
    const int64_t superblocks = op.count_superblocks();
    const int column_count = static_cast<int>(op.column_count);
    // One column's activations fit the cache whole, and its weights are then read strictly in order.
    const int64_t span_size = column_count == 1 ? superblocks : span_superblocks;
    const ptrdiff_t bytes_ahead = span_size < superblocks ? 8 * op.row_bytes : l2_prefetch_distance;
    const bool is_direct = prefetches_to_l1();

    for (int64_t row = begin; row < end; row += 8) {
        const int row_count = static_cast<int>(min(8, end - row));
        RowSums sums[max_gemv_columns];
        for (int column = 0; column < (column_count == 1 ? 1 : max_gemv_columns); column++) {
            LW_UNROLL for (__m256 &sum : sums[column]) {
                sum = __m256{};
            }
        }
        for (int64_t first = 0; first < superblocks; first += span_size) {
            for (int column = 0; column < column_count; column += shared_columns) {
                const Span span = {row, row_count, first, min(first + span_size, superblocks), column, bytes_ahead, is_direct};
                (column + 1 == column_count ? kernels.for_one_column : kernels.for_shared_columns)(op, span, sums + column);
            }
        }
        for (int column = 0; column < column_count; column++) {
            store_partial(op.columns[column].results + row, hsum_each(sums[column]), row_count);
        }
    }
}

}  // namespace
}  // namespace lw

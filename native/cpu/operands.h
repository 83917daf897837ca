// Where a matmul's weights, activations and results lie. mul_mat.cpp describes the layout.
#pragma once

#include "activations.h"
#include "parallel.h"
#include "prefetch.h"

namespace lw {
namespace {

template <typename Format>
constexpr int superblock_bytes = Format::structs_per_superblock * sizeof(typename Format::Block);

// One token.
struct Column {
    const QuantizedActivations *activations;  // one for each superblock
    float *results;                           // one for each row of the weights
};

// One matrix of weights, and the columns that it multiplies.
struct Operands {
    Operands(const ggml_tensor *tensor, int64_t matrix, const Column *columns, int64_t column_count)
        : weights(static_cast<const char *>(tensor->data) + matrix * tensor->nb[2]),
          row_bytes(tensor->nb[1]),
          rows(tensor->ne[1]),
          blocks(tensor->ne[0] / block_size),
          columns(columns),
          column_count(column_count) {}

    const char *weights;
    size_t row_bytes;
    int64_t rows;
    int64_t blocks;  // in a row or a column
    const Column *columns;
    int64_t column_count;

    // The last may be partial.
    int64_t count_superblocks() const { return ceil_div(blocks, blocks_per_superblock); }

    int count_blocks(int64_t superblock) const {
        return static_cast<int>(min(blocks_per_superblock, blocks - superblock * blocks_per_superblock));
    }

    template <typename Format> const typename Format::Block *get_weights(int64_t row, int64_t superblock) const {
        const char *start = weights + row * row_bytes + superblock * superblock_bytes<Format>;
        return reinterpret_cast<const typename Format::Block *>(start);
    }
};

// Prefetches as many bytes as `block_count` blocks have, starting `distance` bytes past `src`.
template <typename Format, int locality>
LW_INLINE void prefetch_weights(const void *src, ptrdiff_t distance, int block_count) {
    LW_UNROLL for (int offset = 0; offset < superblock_bytes<Format>; offset += cache_line) {
        if (offset * blocks_per_superblock < superblock_bytes<Format> * block_count) {
            __builtin_prefetch(static_cast<const char *>(src) + distance + offset, 0, locality);
        }
    }
}

}  // namespace
}  // namespace lw

// How the GEMV divides its work among blocks and warps, and its shared memory.
//
// One block runs on each SM, and has one matrix or one chosen expert. Its warps form teams of `split`. In each round, a
// team multiplies one tile, and its warps take turns at the units. Each warp streams its units through a ring of slots.
// After a few rounds the block adds up its results, of which there is one for each tile.
//
// Shared memory: zeros | the norm's scales | the partial sums | the input's squares, by unit | the activations | the rings.
// Activations that do not fit are staged again in each round, a slab of units at a time.
#pragma once

#include <optional>

#include "batch_product.cuh"

namespace lw {

// Up to here, the GEMV uses Int8Product, whose work grows with the tokens. BatchProduct's is the same for up to 8.
constexpr int max_few_tokens = 2;

// The threads that add up one tile's sums. See gemv_output.cuh.
LW_SHARED_INLINE constexpr int count_result_threads(int tokens) {
    return tokens <= max_few_tokens ? tile_rows : tile_rows*max_decode_tokens/2;
}

// The blocks that work on one matrix, or on each chosen expert.
struct Share {
    Tiling tiling;
    int    blocks;
    int    stages;  // slots in a ring
};

struct GemvPlan {
    static constexpr int max_split_log2     = 3;
    static constexpr int max_stages         = 2;  // filling more would hold up the kernel that is running
    static constexpr int norm_scales_offset = zero_bytes;
    static constexpr int partials_offset    = norm_scales_offset + 128;

    Matmul    op;
    Share     shares[Matmul::max_matrices];
    int       blocks, warps;
    int       columns;  // that a block multiplies
    int       units;
    int       split_log2, teams_log2;
    int       rounds, rounds_per_store;
    int       slabs, slab_units;
    int       token_stride;  // of the staged activations
    int       squares_offset, activations_offset, rings_offset;
    int       shared_bytes;
    bool      is_spacer;
    uint8_t * converted;  // scratch memory with the activations and then the squares, if a kernel of its own makes them

    LW_SHARED_INLINE int count_threads() const { return warps*warp_size; }
    LW_SHARED_INLINE int count_slab_bytes() const { return columns*token_stride; }
};

// What one block does.
struct Assignment {
    int matrix;
    int block;   // among those of its share
    int column;  // the first
    int expert;
};

// Empty if the GPU has too little shared memory.
std::optional<GemvPlan> plan_gemv(const Gpu & gpu, const Matmul & op);

}  // namespace lw

// How the GEMV divides its work among blocks and warps, and its shared memory.
//
// One block runs on each SM, and has one matrix or one chosen expert. Its warps form teams of `split`. In each round, a
// team multiplies one tile, and its warps take turns at the units. Each warp streams its units through a ring of slots.
// After a few rounds the block adds up its results, of which there is one for each tile and token.
//
// Shared memory: zeros | the partial sums | the input's squares, by unit | the activations | the rings.
// Activations that do not fit are staged again in each round, a slab of units at a time.
#pragma once

#include <optional>

#include "bf16_product.cuh"
#include "int8_product.cuh"

namespace lw {

// In int8 the work grows with the tokens. In BF16 it starts higher, and is the same for up to 8.
constexpr int max_int8_tokens = 4;

LW_SHARED_INLINE constexpr int count_unit_bytes(int tokens) {
    return tokens <= max_int8_tokens ? int8_unit_bytes : bf16_unit_bytes;
}

// The blocks that work on one matrix, or on each chosen expert.
struct Share {
    Tiling tiling;
    int    blocks;
    int    stages;  // slots in a ring
};

struct GemvPlan {
    static constexpr int max_split_log2  = 3;
    static constexpr int max_stages      = 2;  // filling more would hold up the kernel that is running
    static constexpr int partials_offset = zero_bytes;

    Matmul    op;
    Share     shares[Matmul::max_matrices];
    int       blocks, warps;
    int       columns;  // that a block multiplies
    int       units;
    int       split_log2, teams_log2;
    int       rounds_per_store;
    int       result_floats;  // of its partial sums, as [part][row]
    int       slab_units;
    int       token_stride;  // of the staged activations
    int       squares_offset, activations_offset, rings_offset;
    int       shared_bytes;
    bool      is_spacer;
    uint8_t * converted;  // scratch memory with the activations and then the squares, if a kernel of its own makes them

    LW_SHARED_INLINE int count_threads() const { return warps*warp_size; }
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

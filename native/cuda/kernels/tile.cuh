// What the GEMV and the grouped GEMM share: a warp multiplies a tile of 16 weight rows, one unit of 256 at a time.
//
// A tile has two halves of 8 rows. In a GLU they are the same rows of the gate and of the up matrix.
//
// Shared memory:
//   a slot          the 16 rows of one unit, as they are in the file, `pitch` bytes apart. Copies move 16 aligned bytes, so
//                   a row starts at its address's remainder. The pitch is an odd multiple of 16, against bank conflicts
//   activations     for each token and unit, 32 vectors of 8 BF16 values, in the order in which the lanes read them
#pragma once

#include "formats.cuh"

namespace lw {

constexpr int tile_rows        = 16;
constexpr int half_tile_rows   = 8;
constexpr int activation_bytes = 2*unit_weights;  // of one token's unit
constexpr int token_padding    = 64;              // puts neighbouring tokens in different banks

// The copies of 16 bytes that cover a unit, in a row that is aligned to 16 bytes.
LW_SHARED_INLINE constexpr int count_aligned_copies(int unit_bytes) {
    const int alignment = take_min(unit_bytes & -unit_bytes, 16);
    return divide_up(unit_bytes + 16 - alignment, 16);
}

LW_SHARED_INLINE constexpr int count_unaligned_copies(int unit_bytes) { return divide_up(unit_bytes + 15, 16); }

struct Tiling {
    int  row_bytes;
    int  pitch;
    bool is_aligned;  // each row is whole units, and is aligned to 16 bytes
    int  rows_apart;  // from one tile to the next
    int  tiles;

    LW_SHARED_INLINE int count_slot_bytes() const { return tile_rows*pitch; }
};

inline Tiling plan_tiling(const Matmul & op, const Matrix & matrix) {
    int        unit_bytes = 0;
    const auto get_size   = [&](auto tag) { unit_bytes = decltype(tag)::Format::unit_bytes; };
    LW_WITH_FORMAT(matrix.type, get_size)

    Tiling tiling{};
    tiling.row_bytes  = int(int64_t(op.k)*unit_bytes/unit_weights);
    tiling.is_aligned = op.k % unit_weights == 0 && tiling.row_bytes % 16 == 0;
    tiling.pitch      = 16*((tiling.is_aligned ? count_aligned_copies(unit_bytes) : count_unaligned_copies(unit_bytes)) | 1);
    tiling.rows_apart = op.glu.activation == Activation::none ? tile_rows : half_tile_rows;
    tiling.tiles      = divide_up(matrix.rows, tiling.rows_apart);
    return tiling;
}

// Which 8 activations of a unit go to vector `lane` in shared memory.
template <typename Format> LW_INLINE int locate_activations(int lane) {
    return 16*Format::locate_run(lane % 4, lane/8) + lane/4 % 2*8;
}

LW_INLINE uint4 pack_activations(float4 low, float4 high) {
    return {pack_bf16(low.x, low.y), pack_bf16(low.z, low.w), pack_bf16(high.x, high.y), pack_bf16(high.z, high.w)};
}

// A lane's share of one unit of a tile: a quarter of one row in each half.
template <typename Format> struct Fragment {
    Format upper, lower;

    // Adds the products with `groups` groups of 8 tokens. `activations` is the unit of this lane's token in the first group.
    template <int groups> LW_INLINE void multiply(const uint8_t * activations, int group_stride, float4 * sums) const {
#pragma unroll
        for (int vector = 0; vector < 8; vector++) {
            const int   run = vector/2, word = vector % 2*2;
            const uint2 uppers[2] = {upper.dequantize(run, word), upper.dequantize(run, word + 1)};
            const uint2 lowers[2] = {lower.dequantize(run, word), lower.dequantize(run, word + 1)};
#pragma unroll
            for (int group = 0; group < groups; group++) {
                const uint4 values = load<uint4>(activations + group*group_stride + 16*(4*vector + get_lane() % 4));
                mma_bf16(sums[group], uppers[0], lowers[0], {values.x, values.y});
                mma_bf16(sums[group], uppers[1], lowers[1], {values.z, values.w});
            }
        }
    }
};

// Moves the tiles of one matrix, or of one expert's, from VRAM to slots, and from there to registers.
template <typename Format> class TileReader {
  public:
    LW_INLINE TileReader(const Matmul & op, const Matrix & matrix, const Tiling & tiling, int expert) :
        tiling(tiling), last_start(matrix.rows - tiling.rows_apart) {
        const uint8_t * second_half = op.glu.activation == Activation::none ?
            matrix.weights + size_t(half_tile_rows)*tiling.row_bytes : op.matrices[1].weights;
        lanes_half = (get_lane() < 16 ? matrix.weights : second_half) + size_t(expert)*matrix.rows*tiling.row_bytes;
    }

    // The last tile overlaps the one before it, so that it stays within the matrix.
    LW_INLINE int find_first_row(int tile) const { return take_min(tile*tiling.rows_apart, last_start); }

    // Half of the warp copies each half of the tile.
    LW_INLINE void start_copy(uint8_t * slot, int tile, int unit) const {
        const uint8_t * rows   = lanes_half + size_t(find_first_row(tile))*tiling.row_bytes;
        uint8_t *       target = slot + get_lane()/16*half_tile_rows*tiling.pitch;
        if (tiling.is_aligned) {
            copy_aligned_rows(target, rows + (unit*Format::unit_bytes & ~15));
        } else {
            copy_unaligned_rows(target, rows, unit);
        }
    }

    LW_INLINE Fragment<Format> read(const uint8_t * slot, int tile, int unit) const {
        const int row = get_lane()/4, quarter = get_lane() % 4;
        // Both halves have the same remainders, since a row's size is even.
        const uint32_t address = uint32_t(reinterpret_cast<uintptr_t>(lanes_half)) +
            uint32_t(find_first_row(tile) + row)*tiling.row_bytes + unit*Format::unit_bytes;
        const int offset = row*tiling.pitch + (address & 15);
        return {Format(slot, offset, quarter), Format(slot, offset + half_tile_rows*tiling.pitch, quarter)};
    }

  private:
    LW_INLINE void copy_aligned_rows(uint8_t * target, const uint8_t * source) const {
        constexpr int copies = count_aligned_copies(Format::unit_bytes);
#pragma unroll
        for (int first = 0; first < half_tile_rows*copies; first += 16) {
            const int index = first + get_lane() % 16;
            const int row = index/copies, offset = index % copies*16;
            if (first + 16 <= half_tile_rows*copies || row < half_tile_rows) {
                copy_async(target + row*16*(copies | 1) + offset, source + uint32_t(row*tiling.row_bytes + offset));
            }
        }
    }

    // What lies beyond a row's end becomes zeros, which are weights of 0 in every format.
    LW_INLINE void copy_unaligned_rows(uint8_t * target, const uint8_t * rows, int unit) const {
        constexpr int copies = count_unaligned_copies(Format::unit_bytes);
#pragma unroll 1
        for (int index = get_lane() % 16; index < half_tile_rows*copies; index += 16) {
            const int       row = index/copies, offset = index % copies*16;
            const uint8_t * start     = rows + row*tiling.row_bytes + unit*Format::unit_bytes;
            const int       remainder = reinterpret_cast<uintptr_t>(start) & 15;
            const int       left      = tiling.row_bytes - unit*Format::unit_bytes + remainder - offset;
            const uint8_t * source    = start - remainder + (left > 0 ? offset : 0);
            copy_async(target + row*tiling.pitch + offset, source, take_max(0, take_min(left, 16)));
        }
    }

    const Tiling &  tiling;
    const int       last_start;
    const uint8_t * lanes_half;
};

}  // namespace lw

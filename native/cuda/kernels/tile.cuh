// What the GEMV and the grouped GEMM share: a warp multiplies a tile of 16 weight rows, one unit of 256 at a time.
//
// A tile has two halves of 8 rows. In a GLU they are the same rows of the gate and of the up matrix.
//
// A slot in shared memory holds the 16 rows of one unit, as they are in the file, `pitch` bytes apart. Copies move 16
// aligned bytes, so a row starts at its address's remainder. The pitch is an odd multiple of 16, against bank conflicts.
#pragma once

#include "formats.cuh"

namespace lw {

constexpr int tile_rows      = 16;
constexpr int half_tile_rows = 8;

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

// A lane's share of one unit of a tile: a quarter of one row in each half.
template <typename Format> struct Fragment {
    Format upper, lower;
};

// Moves the tiles of one matrix, or of one expert's, from VRAM to slots, and from there to registers.
class TileReader {
  public:
    LW_INLINE TileReader(const Matmul & op, const Matrix & matrix, const Tiling & tiling, int expert) :
        row_bytes(pin(tiling.row_bytes)), pitch(pin(tiling.pitch)), is_aligned(pin(tiling.is_aligned)),
        rows_apart(pin(tiling.rows_apart)), last_start(pin(matrix.rows - tiling.rows_apart)) {
        const uint8_t * second_half = op.glu.activation == Activation::none ?
            matrix.weights + size_t(half_tile_rows)*row_bytes : op.matrices[1].weights;
        lanes_half = (get_lane() < 16 ? matrix.weights : second_half) + size_t(expert)*matrix.rows*row_bytes;
    }

    // Half of the warp copies each half of the tile.
    template <typename Format> LW_INLINE void start_copy(uint8_t * slot, int tile, int unit, uint32_t lane) const {
        const uint8_t * rows   = lanes_half + size_t(find_first_row(tile))*row_bytes;
        uint8_t *       target = slot + lane/16*half_tile_rows*pitch;
        if (is_aligned) {
            copy_aligned_rows<Format>(target, rows + (unit*Format::unit_bytes & ~15), lane);
        } else {
            copy_unaligned_rows<Format>(target, rows, unit, lane);
        }
    }

    template <typename Format>
    LW_INLINE Fragment<Format> read(const uint8_t * slot, int tile, int unit, uint32_t lane) const {
        const int row = lane/4, quarter = lane % 4;
        // Both halves have the same remainders, since a row's size is even.
        const uint32_t address = uint32_t(reinterpret_cast<uintptr_t>(lanes_half)) +
            uint32_t(find_first_row(tile) + row)*row_bytes + unit*Format::unit_bytes;
        const int offset = row*pitch + (address & 15);
        return {Format(slot, offset, quarter), Format(slot, offset + half_tile_rows*pitch, quarter)};
    }

  private:
    // The last tile overlaps the one before it, so that it stays within the matrix.
    LW_INLINE uint32_t find_first_row(int tile) const { return take_min(tile*rows_apart, last_start); }

    template <typename Format> LW_INLINE void copy_aligned_rows(uint8_t * target, const uint8_t * source, uint32_t lane) const {
        constexpr int copies = count_aligned_copies(Format::unit_bytes);
#pragma unroll
        for (int first = 0; first < half_tile_rows*copies; first += 16) {
            const int index = first + lane % 16;
            const int row = index/copies, offset = index % copies*16;
            if (first + 16 <= half_tile_rows*copies || row < half_tile_rows) {
                copy_async(target + 16*(copies % 2 ? index : index + row), source + (row*row_bytes + offset));
            }
        }
    }

    // What lies beyond a row's end becomes zeros, which are weights of 0 in every format.
    template <typename Format>
    LW_INLINE void copy_unaligned_rows(uint8_t * target, const uint8_t * rows, int unit, uint32_t lane) const {
        constexpr int copies = count_unaligned_copies(Format::unit_bytes);
#pragma unroll 1
        for (uint32_t index = lane % 16; index < half_tile_rows*copies; index += 16) {
            const int       row = index/copies, offset = index % copies*16;
            const uint8_t * start     = rows + (row*row_bytes + unit*Format::unit_bytes);
            const int       remainder = reinterpret_cast<uintptr_t>(start) & 15;
            const int       left      = int(row_bytes) - unit*Format::unit_bytes + remainder - offset;
            const uint8_t * source    = start + ((left > 0 ? offset : 0) - remainder);
            copy_part_async(target + row*pitch + offset, source, take_max(0, take_min(left, 16)));
        }
    }

    const uint32_t  row_bytes;
    const int       pitch;
    const bool      is_aligned;
    const int       rows_apart;
    const int       last_start;
    const uint8_t * lanes_half;
};

}  // namespace lw

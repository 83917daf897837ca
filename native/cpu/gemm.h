// Matmul with many columns, as in prompt processing (prefill). A panel of weights is unpacked into the L1 cache
// once, and then multiplied with up to 256 columns.
//
// Formula: dst[column][row] = sum over k of weights[row][k] * activations[column][k], by groups as in mul_mat.cpp.
//
// Layout: lanes run along the rows, so no horizontal sum is needed. Each lane holds four consecutive quants of its
// row, and four activations are broadcast to all lanes. A panel has 16 KiB of quants: 16 rows x 1024 weights with
// AVX2, or 32 rows x 512 weights with AVX-512.
//
// Loop nest:
//   for each panel along k                            gemm_panel
//     unpack and transpose its superblocks            unpack_superblock
//     for each tile of 4 columns
//       for each superblock of the panel
//         for each group                              accumulate_tile, the microkernel
//           for each 4 quants, column and row vector  unrolled
//             dots += dot(quants, broadcast activations)
//           sums += the dots, scaled
//       after the last panel, copy the sums to dst     store_tile
//
// Registers: a tile is 4 columns x 2 row vectors. That takes 8 integer accumulators, 8 F32 sums, 2 vectors of quants
// and 1 broadcast. Without VNNI, quants of five or more bits need 8 more, since their 16-bit and 32-bit sums are live at once.
// AVX-512's 32 registers hold all that. AVX2's 16 do not, and the compiler spills to the stack.
#pragma once

#include <array>

#include "operands.h"

namespace lw {
namespace {

constexpr int tile_columns = 4;
constexpr int panel_vectors = 2;
constexpr int panel_rows = panel_vectors * lanes;
constexpr int panel_superblocks = 32 / lanes;
constexpr int max_batch_tiles = 64;  // a batch is the tiles that share one unpacking of the weights

using Tile = Floats[tile_columns][panel_vectors];

// Vector by vector, so that a local tile can live in registers.
LW_INLINE void copy_tile(const Tile &src, Tile &dst) {
    LW_UNROLL for (int column = 0; column < tile_columns; column++) {
        LW_UNROLL for (int vector = 0; vector < panel_vectors; vector++) {
            dst[column][vector] = src[column][vector];
        }
    }
}

// One thread's work memory. A slot is the place of one superblock.
struct Panel {
    Ints quants[panel_superblocks][superblock_size / 4][panel_vectors];  // [slot][k / 4][row vector]
    Ints scales[panel_superblocks][32][panel_vectors];                   // [slot][scales, then mins][row vector]
    Tile sums[max_batch_tiles];
};

// Unpacks one superblock of each of the panel's rows. Rows past the end of the matrix repeat its last row.
// The weights that will be needed next lie `bytes_ahead` further on.
template <typename Format>
void unpack_superblock(const Operands &op, Panel &panel, int slot, int64_t first_row, int64_t superblock,
                       ptrdiff_t bytes_ahead) {
    constexpr int scale_parts = superblock_size / Format::group_size / 8;
    constexpr int parts = Format::has_mins ? 2 * scale_parts : scale_parts;  // of eight floats
    const int blocks = Format::structs_per_superblock > 1 ? op.count_blocks(superblock) : blocks_per_superblock;
    for (int vector = 0; vector < panel_vectors; vector++) {
        // Squares with one row in each vector. Transposed, they have one row in each lane.
        Ints quants[vectors_per_superblock][lanes];
        Ints scales[ceil_div(8 * parts, lanes)][lanes];
        for (int lane = 0; lane < lanes; lane++) {
            const auto *weights = op.get_weights<Format>(min(first_row + vector * lanes + lane, op.rows - 1), superblock);
            prefetch_weights<Format, into_l2>(weights, bytes_ahead, blocks_per_superblock);
            LW_UNROLL for (int i = 0; i < vectors_per_superblock; i++) {
                if (i * blocks_per_vector < blocks) {
                    quants[i][lane] = Format::load_quants(weights, i);
                }
            }
            const Scales row = Format::load_scales(weights, blocks);
            const auto pick_eight = [&](int part) {
                return part < scale_parts ? row.scales[part] : part < parts ? row.mins[part - scale_parts] : __m256{};
            };
            LW_UNROLL for (int part = 0; part < parts; part += lanes / 8) {
                store(&scales[8 * part / lanes][lane], get_part({pick_eight(part), pick_eight(part + 1)}, 0));
            }
        }
        for (int i = 0; i * blocks_per_vector < blocks; i++) {
            transpose(quants[i], &panel.quants[slot][i * lanes][vector], panel_vectors);
        }
        for (int i = 0; i * lanes < 8 * parts; i++) {
            transpose(scales[i], &panel.scales[slot][i * lanes][vector], panel_vectors);
        }
    }
}

// Where each run begins, in bytes from the start of its QuantizedActivations.
constexpr auto run_offsets = [] {
    std::array<uint16_t, superblock_size / run_size> offsets{};
    for (int run = 0; run < superblock_size / run_size; run++) {
        offsets[run] = run / lanes * sizeof(Quad) + get_lane(run) * 4;
    }
    return offsets;
}();

// Adds the first `groups` groups of a slot, times that superblock of the 4 `columns`, to `tile`.
// Meanwhile it prefetches the same superblock of 4 later ones.
template <int group_size, bool has_mins, typename Dot>
LW_NOINLINE void accumulate_tile(const Panel &panel, int slot, int groups, const Column *columns,
                                 const Column *later_columns, int64_t superblock, Tile &tile) {
    constexpr int steps = group_size / 4;
    constexpr int all_groups = superblock_size / group_size;
    const char *activations[tile_columns];
    const char *upcoming[tile_columns];
    LW_UNROLL for (int column = 0; column < tile_columns; column++) {
        activations[column] = reinterpret_cast<const char *>(columns[column].activations + superblock);
        upcoming[column] = reinterpret_cast<const char *>(later_columns[column].activations + superblock);
    }
    Tile sums;
    copy_tile(tile, sums);
    for (int group = 0; group < groups; group++) {
        LW_UNROLL for (int column = 0; column < tile_columns; column++) {
            __builtin_prefetch(upcoming[column] + group * (sizeof(QuantizedActivations) / all_groups));
        }

        const size_t first_run = run_offsets[group * group_size / run_size];
        Dot dots[tile_columns][panel_vectors];
        LW_UNROLL for (int step = 0; step < steps; step++) {
            LW_UNROLL for (int column = 0; column < tile_columns; column++) {
                const size_t offset = first_run + step % 4 * sizeof(Ints) + get_lane(step / 4) * 4;
                const Ints four = LW_MM(set1_epi32)(load<int32_t>(activations[column] + offset));
                LW_UNROLL for (int vector = 0; vector < panel_vectors; vector++) {
                    const Ints quants = panel.quants[slot][group * steps + step][vector];
                    dots[column][vector].accumulate(quants, four, step, steps);
                }
            }
        }

        LW_UNROLL for (int column = 0; column < tile_columns; column++) {
            const Floats activation_scale = splat(load<float>(activations[column] + first_run + offsetof(Quad, scales)));
            const Floats offset = splat(load<float>(activations[column] + first_run + offsetof(Quad, offsets)));
            LW_UNROLL for (int vector = 0; vector < panel_vectors; vector++) {
                const Floats dot = dots[column][vector].get_sums();
                const Floats weight_scale = load<Floats>(&panel.scales[slot][group][vector]);
                Floats &sum = sums[column][vector];
                if constexpr (has_mins) {
                    const Floats without_mins = fmadd(dot * activation_scale, weight_scale, sum);
                    const Floats mins = load<Floats>(&panel.scales[slot][all_groups + group][vector]);
                    sum = fmadd(mins, offset, without_mins);
                } else {
                    sum = fmadd(fmadd(dot, activation_scale, offset), weight_scale, sum);
                }
            }
        }
    }
    copy_tile(sums, tile);
}

// What gemm_panel needs of a format.
struct PanelKernels {
    int group_size;
    int superblock_bytes;
    decltype(&unpack_superblock<Q4_0>) unpack;
    decltype(&accumulate_tile<32, false, DotOf<Q4_0>>) accumulate;
};

// Between two tiles' multiplications, which hide the misses. A partial tile stores its last column several times.
LW_INLINE void store_tile(const Tile &sums, const Column *columns, int64_t first_row, int64_t rows_left) {
    LW_UNROLL for (int i = 0; i < tile_columns; i++) {
        if (rows_left >= panel_rows) {
            LW_UNROLL for (int vector = 0; vector < panel_vectors; vector++) {
                store(columns[i].results + first_row + vector * lanes, sums[i][vector]);
            }
        } else {
            std::memcpy(columns[i].results + first_row, sums[i], rows_left * sizeof(float));
        }
    }
}

// Computes `panel_rows` rows of up to `max_batch_tiles` tiles. This thread's next rows will likely be `rows_ahead` further on.
void gemm_panel(const PanelKernels &kernels, const Operands &op, Panel &panel, int64_t first_row, int64_t rows_ahead) {
    const int64_t tiles = ceil_div(op.column_count, tile_columns);
    // The last tile may be partial, and then repeats the last column.
    Column last_tile[tile_columns];
    for (int i = 0; i < tile_columns; i++) {
        last_tile[i] = op.columns[min((tiles - 1) * tile_columns + i, op.column_count - 1)];
    }
    const auto get_tile = [&](int64_t tile) { return tile < tiles - 1 ? op.columns + tile * tile_columns : last_tile; };

    const int64_t superblocks = op.count_superblocks();
    const int groups_per_block = block_size / kernels.group_size;
    for (int64_t first = 0; first < superblocks; first += panel_superblocks) {
        const int slots = static_cast<int>(min(panel_superblocks, superblocks - first));
        const ptrdiff_t bytes_ahead = first + slots < superblocks
                                          ? slots * kernels.superblock_bytes                             // these rows
                                          : rows_ahead * op.row_bytes - first * kernels.superblock_bytes;  // the next
        for (int slot = 0; slot < slots; slot++) {
            kernels.unpack(op, panel, slot, first_row, first + slot, bytes_ahead);
        }
        for (int64_t tile = 0; tile < tiles; tile++) {
            if (first == 0) {
                copy_tile(Tile{}, panel.sums[tile]);
            }
            for (int slot = 0; slot < slots; slot++) {
                const int groups = op.count_blocks(first + slot) * groups_per_block;
                kernels.accumulate(panel, slot, groups, get_tile(tile), get_tile(tile + 2), first + slot, panel.sums[tile]);
            }
            if (first + slots == superblocks) {
                store_tile(panel.sums[tile], get_tile(tile), first_row, op.rows - first_row);
            }
        }
    }
}

}  // namespace
}  // namespace lw

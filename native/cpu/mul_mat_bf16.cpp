// GGML_OP_MUL_MAT with BF16 weights and more than 8 columns, as in prompt processing (prefill). With fewer, memory
// bandwidth bounds upstream's kernel already.
//
// Formula: dst[column][row] = sum over k of weights[row][k] * activations[column][k].
// With AVX512_BF16 the activations are rounded to BF16, as upstream's are. Otherwise both sides are F32.
// With AMX, amx_matmul.h does the multiplying, and only the transposition is from this file.
//
// Layout: as in gemm.h, lanes run along the rows, and activations are broadcast. An element is what fills a lane: two
// BF16 or one F32. A panel has 16 KiB of elements. The work buffer holds one Panel for each thread, and then the
// activations as [tile][panel along k][column in the tile][element].
//
// Loop nest:
//   each thread converts its share of the tiles
//   parallel for each batch of tiles and panel of rows
//     for each panel along k
//       transpose its weights                         transpose_weights
//       for each tile
//         prefetch a few rows of the next panel
//         for each element, column and row vector     accumulate_bf16_tile, the microkernel
//           sums += weights * broadcast activation
//     copy the sums to dst
//
// Registers: a tile is 12 columns x 2 row vectors with AVX-512, and 6 x 2 with AVX2. With 2 vectors of weights and
// 1 broadcast, that is 27 of 32 registers, or 15 of 16.
#include "amx_matmul.h"
#include "columns.h"
#include "operations.h"
#include "parallel.h"
#include "simd.h"

namespace lw {
namespace {
namespace bf16 {

#ifdef __AVX512BF16__
constexpr int values_per_element = 2;
#else
constexpr int values_per_element = 1;
#endif

constexpr int min_columns = 9;
constexpr int row_vectors = 2;
constexpr int panel_rows = row_vectors * lanes;
constexpr int panel_elements = 16384 / row_vectors / sizeof(Ints);
constexpr int panel_depth = panel_elements * values_per_element;
constexpr int tile_columns = lanes * 3 / 4;
constexpr int max_batch_tiles = 264 / tile_columns;  // a batch is the tiles that share one transposition
constexpr int values_per_vector = sizeof(Ints) / sizeof(uint16_t);

using Tile = Floats[tile_columns][row_vectors];
using Activations = int32_t[tile_columns][panel_elements];

struct Panel {
    Ints weights[panel_elements][row_vectors];
    Tile sums[max_batch_tiles];
};

// Converts `depth` values, a multiple of values_per_vector.
void convert_activations(const float *src, int depth, int32_t *dst) {
#ifdef __AVX512BF16__
    for (int k = 0; k < depth; k += values_per_vector) {
        store(dst + k / 2, round_to_bf16(load<Floats>(src + k), load<Floats>(src + k + lanes)));
    }
#else
    std::memcpy(dst, src, depth * sizeof(float));
#endif
}

LW_INLINE Floats multiply_add(Ints weights, Ints activations, Floats sums) {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(weights), reinterpret_cast<__m512bh>(activations));
#else
    return fmadd(reinterpret_cast<Floats>(weights), reinterpret_cast<Floats>(activations), sums);
#endif
}

// Fills the panel with `depth` weights of each row, from `first_k` on. Rows past the end repeat the last row.
// It prefetches the weights that lie `bytes_ahead` further on, unless that is 0.
void transpose_weights(const ggml_tensor *weights, Ints (*panel)[row_vectors], int64_t first_row, int64_t first_k, int depth,
                       ptrdiff_t bytes_ahead) {
    for (int vector = 0; vector < row_vectors; vector++) {
        for (int k = 0; k < depth; k += values_per_vector) {
            Ints pairs[lanes];
            for (int lane = 0; lane < lanes; lane++) {
                const int64_t row = min(first_row + vector * lanes + lane, weights->ne[1] - 1);
                const char *src = static_cast<const char *>(weights->data) + row * weights->nb[1] + 2 * (first_k + k);
                if (bytes_ahead) {
                    __builtin_prefetch(src + bytes_ahead, 0, 2);
                }
                pairs[lane] = load<Ints>(src);
            }
            Ints *dst = &panel[k / values_per_element][vector];
            transpose(pairs, dst, row_vectors * 2 / values_per_element);
            for (int pair = 0; values_per_element == 1 && pair < lanes; pair++) {
                // A BF16 is the upper half of an F32.
                const Ints both = dst[2 * pair * row_vectors];
                dst[2 * pair * row_vectors] = LW_MM(slli_epi32)(both, 16);
                dst[(2 * pair + 1) * row_vectors] = both & LW_MM(set1_epi32)(~0xffff);
            }
        }
    }
}

LW_NOINLINE void accumulate_bf16_tile(const Panel &panel, const Activations &activations, int elements,
                                      const char *upcoming, Tile &tile) {
    Tile sums;
    LW_UNROLL for (int column = 0; column < tile_columns; column++) {
        LW_UNROLL for (int vector = 0; vector < row_vectors; vector++) {
            sums[column][vector] = tile[column][vector];
        }
    }
    int element = 0;
    do {
        __builtin_prefetch(upcoming + element * tile_columns * sizeof(int32_t));
        LW_UNROLL for (int column = 0; column < tile_columns; column++) {
            const Ints broadcast = LW_MM(set1_epi32)(activations[column][element]);
            LW_UNROLL for (int vector = 0; vector < row_vectors; vector++) {
                sums[column][vector] = multiply_add(panel.weights[element][vector], broadcast, sums[column][vector]);
            }
        }
    } while (++element < elements);
    LW_UNROLL for (int column = 0; column < tile_columns; column++) {
        LW_UNROLL for (int vector = 0; vector < row_vectors; vector++) {
            tile[column][vector] = sums[column][vector];
        }
    }
}

class Matmul : MatmulShape {
  public:
    explicit Matmul(const ggml_tensor *node)
        : MatmulShape(node), tiles(ceil_div(columns, tile_columns)), steps(ceil_div(depth, panel_depth)) {}

    size_t count_work_bytes(int threads) const { return threads * sizeof(Panel) + tiles * steps * sizeof(Activations); }

    void compute(const ggml_compute_params *params) {
        Panel *panels = reinterpret_cast<Panel *>(align_work_buffer(params));
        activations = reinterpret_cast<Activations *>(panels + params->nth);
        for (int64_t tile = params->ith; tile < tiles; tile += params->nth) {
            convert_tile(tile);  // parallel_for's barrier waits for the other threads' shares
        }
        const int64_t panel_count = ceil_div(rows, panel_rows);
        const int64_t batch_tiles = ceil_div(tiles, ceil_div(tiles, max_batch_tiles));
        parallel_for(params, panel_count * ceil_div(tiles, batch_tiles), [&](int64_t chunk) {
            const int64_t first_tile = chunk / panel_count * batch_tiles;
            multiply_panel(panels[params->ith], chunk % panel_count * panel_rows, params->nth * panel_rows, first_tile,
                           min(batch_tiles, tiles - first_tile));
        });
    }

  private:
    const int64_t tiles;
    const int64_t steps;  // panels along k; the last may be partial
    Activations *activations = nullptr;

    int get_depth(int64_t step) const { return static_cast<int>(min(panel_depth, depth - step * panel_depth)); }

    // The last tile may be partial, and then repeats the last column.
    void convert_tile(int64_t tile) const {
        for (int i = 0; i < tile_columns; i++) {
            const float *values = get_column(node->src[1], min(tile * tile_columns + i, columns - 1));
            for (int64_t step = 0; step < steps; step++) {
                convert_activations(values + step * panel_depth, get_depth(step), activations[tile * steps + step][i]);
            }
        }
    }

    LW_INLINE void prefetch_step(int64_t row, int64_t step) const {
        const char *start = static_cast<const char *>(node->src[0]->data) + row * node->src[0]->nb[1] + 2 * step * panel_depth;
        LW_UNROLL for (size_t offset = 0; offset < 2 * panel_depth; offset += cache_line) {
            __builtin_prefetch(start + offset, 0, 2);
        }
    }

    // This thread's next rows will likely be `rows_ahead` further on.
    void multiply_panel(Panel &panel, int64_t first_row, int64_t rows_ahead, int64_t first_tile, int64_t tile_count) const {
        std::memset(panel.sums, 0, tile_count * sizeof(Tile));
        for (int64_t step = 0; step < steps; step++) {
            transpose_weights(node->src[0], panel.weights, first_row, step * panel_depth, get_depth(step), 0);
            const bool is_last = step + 1 == steps;
            for (int64_t tile = 0; tile < tile_count; tile++) {
                // A few rows at a time, since a burst of misses would stall.
                for (int64_t row = tile * panel_rows / tile_count; row < (tile + 1) * panel_rows / tile_count; row++) {
                    prefetch_step(first_row + row + (is_last ? rows_ahead : 0), is_last ? 0 : step + 1);
                }
                const Activations &current = activations[(first_tile + tile) * steps + step];
                const char *upcoming = reinterpret_cast<const char *>(&current) + steps * sizeof(Activations);
                accumulate_bf16_tile(panel, current, get_depth(step) / values_per_element, upcoming, panel.sums[tile]);
            }
        }
        const int64_t first_column = first_tile * tile_columns;
        for (int64_t i = 0; i < min(tile_count * tile_columns, columns - first_column); i++) {
            std::memcpy(get_column(node, first_column + i) + first_row, panel.sums[i / tile_columns][i % tile_columns],
                        min(panel_rows, rows - first_row) * sizeof(float));
        }
    }
};

}  // namespace bf16
}  // namespace

size_t mul_mat_bf16_work_size(const ggml_tensor *node, int threads) {
    const ggml_tensor *weights = node->src[0];
    const bool is_supported = has_f32_columns(node) && ggml_nrows(node) >= bf16::min_columns &&
                              !ggml_is_empty(weights) && weights->ne[0] % bf16::values_per_vector == 0 &&
                              weights->ne[2] == 1 && weights->ne[3] == 1 && weights->nb[0] == sizeof(uint16_t);
#ifdef __AMX_TILE__
    if (is_supported && amx::is_permitted()) {
        return cache_line + amx::Matmul(node).count_work_bytes(threads);
    }
#endif
    return is_supported ? cache_line + bf16::Matmul(node).count_work_bytes(threads) : 0;
}

void compute_mul_mat_bf16(const ggml_compute_params *params, ggml_tensor *node) {
#ifdef __AMX_TILE__
    if (amx::is_permitted()) {
        const ggml_tensor *weights = node->src[0];
        return amx::Matmul(node).compute(params, align_work_buffer(params), [&](const amx::Slice &slice, amx::Weights &panel) {
            const ptrdiff_t ahead = (slice.next_row - slice.first_row) * weights->nb[1] + 2 * (slice.next_k - slice.first_k);
            bf16::transpose_weights(weights, panel, slice.first_row, slice.first_k, slice.depth, ahead);
        });
    }
#endif
    bf16::Matmul(node).compute(params);
}

}  // namespace lw

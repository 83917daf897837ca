// MUL_MAT with quantized weights, which are read where they lie in the mapped file.
//
// Upstream first copies them into another layout, which delays the first token and doubles their memory. Here a few
// columns stream through the weights as they are, at the speed of memory. For more, a small panel of weights is
// unpacked into the L1 cache, with one row in each lane, and all columns pass by it.
#include "inputs.h"
#include "operations.h"

namespace lw {
namespace {

constexpr int tile_columns = 4;              // multiplied at once; fewer than this are streamed
constexpr int panel_vectors = 2, panel_rows = panel_vectors * lanes;
constexpr int panel_spans = 32 / lanes;      // 16 KB of codes
constexpr int batch_tiles = 64;              // that one unpacking of a panel serves, at most
constexpr int items_per_thread = 4;
constexpr int read_ahead = 4096;             // bytes. The CPU's own prefetcher stops at the end of each page

using Tile = Floats[tile_columns][panel_vectors];

// Vector by vector, so that a local tile can live in registers.
LW_INLINE void copy(const Tile &from, Tile &to) {
    LW_UNROLL for (int column = 0; column < tile_columns; column++) {
        LW_UNROLL for (int vector = 0; vector < panel_vectors; vector++) { to[column][vector] = from[column][vector]; }
    }
}

struct Panel {
    Ints codes[panel_spans][span_size / 4][panel_vectors];  // four codes of a row in each lane
    Ints scales[panel_spans][16][panel_vectors];            // both halves of Scales
    Tile sums[batch_tiles];
};

template <typename Format> class Product {
    using Block = typename Format::Block;
    using Span = Input<Format::group>;
    static constexpr int span_bytes = Format::stored_per_span * sizeof(Block);

  public:
    explicit Product(const ggml_tensor *node)
        : node(node), weights(node->src[0]), rows(weights->ne[1]), columns(ggml_nrows(node)),
          blocks(weights->ne[0] / block_size), spans(parts(blocks, span_blocks)), tiles(parts(columns, tile_columns)) {}

    size_t work_size(int threads) const { return cache_line + input_size() + threads * sizeof(Panel); }

    void run(const ggml_compute_params *params) {
        char *work = aligned_work(params);
        inputs = reinterpret_cast<Span *>(work);
        round_inputs(params->ith, params->nth);

        const int64_t wanted = items_per_thread * params->nth;
        if (columns < tile_columns) {
            // Whole cache lines of the result, so that no two threads write to one.
            const int64_t size = parts(parts(rows, wanted), 16) * 16;
            share(params, parts(rows, size), [&](int64_t item) { stream(item * size, least((item + 1) * size, rows)); });
            return;
        }
        Panel &panel = reinterpret_cast<Panel *>(work + input_size())[params->ith];
        const int64_t panels = parts(rows, panel_rows);
        const int64_t size = parts(tiles, least(tiles, parts(wanted, panels)));
        const int64_t batch = parts(tiles, parts(tiles, least(size, batch_tiles)));
        share(params, panels * parts(tiles, batch), [&](int64_t item) {
            const int64_t tile = item / panels * batch;
            multiply(panel, item % panels * panel_rows, params->nth * panel_rows, tile, least(batch, tiles - tile));
        });
    }

  private:
    const ggml_tensor *node, *weights;
    const int64_t rows, columns, blocks, spans, tiles;
    Span *inputs = nullptr;  // by tile, span and column

    size_t input_size() const { return tiles * spans * tile_columns * sizeof(Span); }
    int blocks_in(int64_t span) const { return static_cast<int>(least(span_blocks, blocks - span * span_blocks)); }
    Span *input(int64_t tile, int64_t span) const { return inputs + (tile * spans + span) * tile_columns; }

    const Block *weights_at(int64_t row, int64_t span) const {
        return reinterpret_cast<const Block *>(static_cast<const char *>(weights->data) + row * weights->nb[1] + span * span_bytes);
    }

    static float *column_of(const ggml_tensor *tensor, int64_t column) {
        size_t offset = column * tensor->nb[1];
        if (column >= tensor->ne[1]) {
            const int64_t plane = column / tensor->ne[1];
            offset = column % tensor->ne[1] * tensor->nb[1] + plane % tensor->ne[2] * tensor->nb[2] + plane / tensor->ne[2] * tensor->nb[3];
        }
        return reinterpret_cast<float *>(static_cast<char *>(tensor->data) + offset);
    }

    // The last tile is filled up with zeros.
    void round_inputs(int thread, int threads) const {
        const int64_t count = (columns < tile_columns ? columns : tiles * tile_columns) * spans;
        const int64_t begin = count * thread / threads, end = count * (thread + 1) / threads;
        const float factor = Format::has_minimums ? -1 : -Format::zero;
        for (int64_t at = begin, column = begin / spans, span = begin % spans; at < end; column++, span = 0) {
            const float *values = column_of(node->src[1], least(column, columns - 1));
            for (; span < spans && at < end; span++, at++) {
                round_span(values + span * span_size, column < columns ? blocks_in(span) : 0, factor,
                           input(column / tile_columns, span)[column % tile_columns]);
            }
        }
    }

    // `level` is 3 for the L1 cache, and 2 for L2.
    template <int level> static LW_INLINE void fetch(const void *from, ptrdiff_t ahead, int count) {
        LW_UNROLL for (int offset = 0; offset < span_bytes; offset += cache_line) {
            if (offset * span_blocks < span_bytes * count) {
                __builtin_prefetch(static_cast<const char *>(from) + ahead + offset, 0, level);
            }
        }
    }

    static LW_INLINE void add_span(const Block *span, const Span &in, int count, Floats (&sums)[2], __m256 &offsets) {
        fetch<3>(span, read_ahead, count);
        const Scales own = Format::scales(span, count);
        __m256 scales[Span::groups / 8];
        LW_UNROLL for (int half = 0; half < Span::groups / 8; half++) {
            scales[half] = (half ? own.second : own.first) * load<__m256>(in.scales + 8 * half);
            if constexpr (Format::has_minimums || Format::zero != 0) {
                const __m256 factors = half || Format::has_minimums ? own.second : own.first;
                offsets = _mm256_fmadd_ps(factors, load<__m256>(in.offsets + 8 * half), offsets);
            }
        }
        LW_UNROLL for (int i = 0; i < span_blocks / vector_blocks; i++) {
            if (i * vector_blocks < count) {
                Dot<Format> dot;
                dot.add(Format::codes(span, i), load<Ints>(in.values + i * sizeof(Ints)), 0, 1);
                const auto group_of = [&](int lane) { return (i * lanes + lane) * 4 / Format::group; };
                const Floats scale = pick(scales[group_of(0) / 8], by_lane([&](int lane) { return group_of(lane) % 8; }));
                sums[i % 2] = fused(dot.result(), scale, sums[i % 2]);
            }
        }
    }

    // The products of up to eight rows and one column, each still spread over its lanes.
    __attribute__((noinline)) void dot_rows(const Block *row, int count, const Span *column, __m256 *results) const {
        const Span *const last = column + blocks / span_blocks * tile_columns;
        const int rest = Format::stored_per_span > 1 ? static_cast<int>(blocks % span_blocks) : 0;
        const size_t stride = weights->nb[1];
        for (int i = 0; i < count; i++) {
            const Block *span = reinterpret_cast<const Block *>(reinterpret_cast<const char *>(row) + i * stride);
            Floats sums[2] = {};
            __m256 offsets{};
            for (const Span *in = column; in != last; in += tile_columns, span += Format::stored_per_span) {
                add_span(span, *in, span_blocks, sums, offsets);
            }
            if (rest == 2) {  // the commonest, and the one where the general form would waste most
                add_span(span, *last, 2, sums, offsets);
            } else if (rest) {
                add_span(span, *last, rest, sums, offsets);
            }
            results[i] = folded(sums[0] + sums[1]) + offsets;
        }
    }

    void stream(int64_t begin, int64_t end) const {
        __m256 spread[8] = {};
        for (int64_t row = begin; row < end; row += 8) {
            const int count = static_cast<int>(least(8, end - row));
            for (int column = 0; column < columns; column++) {
                dot_rows(weights_at(row, 0), count, inputs + column, spread);
                store_first(column_of(node, column) + row, totals(spread), count);
            }
        }
    }

    // Rows past the last one repeat it. `ahead` is the distance to the weights that will be needed next.
    void unpack(Panel &to, int slot, int64_t first_row, int64_t span, ptrdiff_t ahead) const {
        const int count = blocks_in(span);
        for (int vector = 0; vector < panel_vectors; vector++) {
            Ints codes[span_blocks / vector_blocks][lanes], scales[sizeof(Scales) / sizeof(Ints)][lanes];
            for (int lane = 0; lane < lanes; lane++) {
                const Block *from = weights_at(least(first_row + vector * lanes + lane, rows - 1), span);
                fetch<2>(from, ahead, span_blocks);
                LW_UNROLL for (int i = 0; i < span_blocks / vector_blocks; i++) {
                    if (i * vector_blocks < count) {
                        codes[i][lane] = Format::codes(from, i);
                    }
                }
                const Scales own = Format::scales(from, count);
                store(&scales[0][lane], own.first);
                store(reinterpret_cast<char *>(&scales[8 / lanes][lane]) + sizeof own.first % sizeof(Ints), own.second);
            }
            for (int i = 0; i * vector_blocks < count; i++) {
                transpose(codes[i], &to.codes[slot][i * lanes][vector], panel_vectors);
            }
            for (int i = 0; i * lanes < (Format::stored_per_span > 1 ? 8 : 16); i++) {
                transpose(scales[i], &to.scales[slot][i * lanes][vector], panel_vectors);
            }
        }
    }

    // `next` is fetched meanwhile.
    static __attribute__((noinline)) void add_tile(const Panel &panel, int slot, int groups, const Span *in,
                                                   const Span *next, Tile &to) {
        constexpr int steps = Format::group / 4, fetched = tile_columns * sizeof(Span) / Span::groups;
        Tile sums;
        copy(to, sums);
        for (int group = 0; group < groups; group++) {
            LW_UNROLL for (int offset = 0; offset < fetched; offset += cache_line) {
                __builtin_prefetch(reinterpret_cast<const char *>(next) + group * fetched + offset);
            }
            Dot<Format> dots[tile_columns][panel_vectors];
            LW_UNROLL for (int step = 0; step < steps; step++) {
                LW_UNROLL for (int column = 0; column < tile_columns; column++) {
                    const Ints four = LW_WIDE(set1_epi32)(load<int32_t>(in[column].values + group * Format::group + 4 * step));
                    LW_UNROLL for (int vector = 0; vector < panel_vectors; vector++) {
                        dots[column][vector].add(panel.codes[slot][group * steps + step][vector], four, step, steps);
                    }
                }
            }
            LW_UNROLL for (int column = 0; column < tile_columns; column++) {
                const Floats scale = splat(in[column].scales[group]), offset = splat(in[column].offsets[group]);
                LW_UNROLL for (int vector = 0; vector < panel_vectors; vector++) {
                    const Floats dot = dots[column][vector].result(), own = load<Floats>(&panel.scales[slot][group][vector]);
                    Floats &sum = sums[column][vector];
                    if constexpr (Format::has_minimums) {
                        sum = fused(load<Floats>(&panel.scales[slot][8 + group][vector]), offset, fused(dot * scale, own, sum));
                    } else {
                        sum = fused(fused(dot, scale, offset), own, sum);
                    }
                }
            }
        }
        copy(sums, to);
    }

    // This thread's next panel will likely be `rows_ahead` further on.
    void multiply(Panel &panel, int64_t row, int64_t rows_ahead, int64_t first_tile, int64_t tile_count) const {
        std::memset(panel.sums, 0, tile_count * sizeof panel.sums[0]);
        for (int64_t first = 0; first < spans; first += panel_spans) {
            const int count = static_cast<int>(least(panel_spans, spans - first));
            const ptrdiff_t ahead = first + count < spans ? count * span_bytes : rows_ahead * weights->nb[1] - first * span_bytes;
            for (int slot = 0; slot < count; slot++) {
                unpack(panel, slot, row, first + slot, ahead);
            }
            for (int64_t tile = 0; tile < tile_count; tile++) {
                for (int slot = 0; slot < count; slot++) {
                    const Span *in = input(first_tile + tile, first + slot);
                    const int groups = blocks_in(first + slot) * (block_size / Format::group);
                    add_tile(panel, slot, groups, in, in + spans * tile_columns, panel.sums[tile]);
                }
            }
        }
        const int64_t first = first_tile * tile_columns;
        for (int64_t i = 0; i < least(tile_count * tile_columns, columns - first); i++) {
            float *to = column_of(node, first + i) + row;
            const Floats *sums = panel.sums[i / tile_columns][i % tile_columns];
            if (row + panel_rows <= rows) {
                std::memcpy(to, sums, panel_rows * sizeof(float));
            } else {
                std::memcpy(to, sums, (rows - row) * sizeof(float));
            }
        }
    }
};

// Calls `body` with the format of this type. False if there is none.
template <typename Body> bool with_format(ggml_type type, Body &&body) {
    switch (type) {
    case GGML_TYPE_Q4_0: body(Q4_0{}); return true;
    case GGML_TYPE_Q5_0: body(Q5_0{}); return true;
    case GGML_TYPE_Q8_0: body(Q8_0{}); return true;
    case GGML_TYPE_Q4_K: body(Q4_K{}); return true;
    case GGML_TYPE_Q5_K: body(Q5_K{}); return true;
    case GGML_TYPE_Q6_K: body(Q6_K{}); return true;
    default: return false;
    }
}

}  // namespace

bool takes_weights(const ggml_tensor *weights) {
    return with_format(weights->type, [](auto) {}) && weights->ne[0] > 0 && weights->ne[0] % sizeof(Ints) == 0 &&
           weights->ne[2] == 1 && weights->ne[3] == 1 && weights->nb[0] == ggml_type_size(weights->type);
}

size_t product_work_size(const ggml_tensor *node, int threads) {
    const ggml_tensor *right = node->src[1];
    const bool plain = ggml_get_op_params_i32(node, 1) == GGML_HINT_NONE && node->type == GGML_TYPE_F32 &&
                       node->nb[0] == sizeof(float) && right->type == GGML_TYPE_F32 && right->nb[0] == sizeof(float);
    size_t size = 0;
    if (plain && takes_weights(node->src[0])) {
        with_format(node->src[0]->type, [&](auto format) { size = Product<decltype(format)>(node).work_size(threads); });
    }
    return size;
}

void product(const ggml_compute_params *params, ggml_tensor *node) {
    with_format(node->src[0]->type, [&](auto format) { Product<decltype(format)>(node).run(params); });
}

}  // namespace lw

// Flash attention for a tile of 16 queries (32 with AVX-512), as in prompt processing (prefill).
//
// Formula: result = softmax(scale * Q K^T + mask) V, with the online softmax of flash_attn.cpp.
//
// Layout: each lane is one query, so the softmax needs no horizontal reduction. Q, the mask and the output are
// transposed for that. K and V are only converted to F32, and their elements are broadcast. See TileScratch.
//
// Loop nest:
//   scale and transpose Q
//   for each 32 keys, unless all are masked           classify_mask
//     for each strip of keys                          compute_logits
//       for each dimension of the K head
//         logits[key] += k[key][dim] * queries[dim]
//     turn the logits into weights                    update_softmax
//     for each strip of dimensions of the V head      accumulate_values
//       for each key
//         output[dim] += v[key][dim] * weights[key]
//   divide the output by the sums, and transpose it into the result
//
// Registers: both matmuls use accumulate_strip. A strip is 4 rows (8 with AVX-512) of 2 vectors, so its accumulators
// take half of the registers: 8 of 16, or 16 of 32. The operands take 2 vectors and 1 broadcast.
#pragma once

#include "flash_attn_operands.h"

namespace lw {
namespace {

constexpr int tile_vectors = 2;
constexpr int tile_queries = tile_vectors * lanes;
constexpr int tile_keys = 32;
constexpr int strip_rows = lanes / 2;

using PerQuery = Floats[tile_vectors];  // one float for each query of the tile

// One thread's work memory.
struct TileScratch {
    PerQuery queries[max_head_size];
    PerQuery output[max_head_size];
    PerQuery logits[tile_keys];  // update_softmax turns them into weights
    PerQuery mask[tile_keys];
    float kv_f32[tile_keys][max_head_size + lanes];  // padded, or all rows would map to the same few cache sets
};

// Which of a tile's keys its queries may see. With `all`, the mask adds nothing to the logits.
enum class Visibility { none, partial, all };

// sums[i] += factor(i, j) * rows[j], for each j below `count`.
template <typename Factor>
LW_INLINE void accumulate_strip(PerQuery (&sums)[strip_rows], const PerQuery *rows, int count, Factor factor) {
    for (int j = 0; j < count; j++) {
        LW_UNROLL for (int i = 0; i < strip_rows; i++) {
            const Floats broadcast = splat(factor(i, j));
            LW_UNROLL for (int vector = 0; vector < tile_vectors; vector++) {
                sums[i][vector] = fmadd(broadcast, rows[j][vector], sums[i][vector]);
            }
        }
    }
}

// The queries of one group in one sequence. A query's index is position * heads_per_group + its head's place in the group.
class TileAttention : Attention {
  public:
    TileAttention(const ggml_tensor *node, int64_t group)
        : Attention(node),
          kv_head(group % k->ne[2]),
          sequence(group / k->ne[2]),
          keys(get_kv_rows(k, kv_head, sequence)),
          values(get_kv_rows(v, kv_head, sequence)) {}

    void attend_tile(TileScratch &scratch, int64_t first_query, int query_count) const {
        // Scale and transpose Q. Lanes from `query_count` on repeat the last query.
        const uint16_t *mask_rows[tile_queries] = {};
        float sink_logits[tile_queries];
        for (int vector = 0; vector < tile_vectors; vector++) {
            const float *queries[lanes];
            for (int lane = 0; lane < lanes; lane++) {
                const int64_t index = first_query + min(vector * lanes + lane, query_count - 1);
                queries[lane] = get_row<float>(q, index / heads_per_group, get_head(index), sequence);
                mask_rows[vector * lanes + lane] = get_mask_row(index / heads_per_group, get_head(index), sequence);
                sink_logits[vector * lanes + lane] = get_sink(get_head(index));
            }
            for (int dim = 0; dim < k_head_size; dim += lanes) {
                Ints square[lanes];
                for (int lane = 0; lane < lanes; lane++) {
                    store(&square[lane], load<Floats>(queries[lane] + dim) * scale);
                }
                transpose(square, reinterpret_cast<Ints *>(&scratch.queries[dim][vector]), tile_vectors);
            }
        }

        std::memset(scratch.output, 0, v_head_size * sizeof(PerQuery));
        PerQuery max_logits, weight_sums;
        for (int vector = 0; vector < tile_vectors; vector++) {
            const Floats sink = load<Floats>(sink_logits + vector * lanes);
            max_logits[vector] = vmax(splat(initial_max), sink);
            weight_sums[vector] = vexp(sink - max_logits[vector]);
        }
        for (int64_t key = 0; key < k->ne[1]; key += tile_keys) {
            const int key_count = static_cast<int>(min(tile_keys, k->ne[1] - key));
            const Visibility visibility = classify_mask(scratch, mask_rows, key, key_count);
            if (visibility != Visibility::none) {
                compute_logits(scratch, key, key_count);
                PerQuery rescale;
                update_softmax(scratch, visibility, key_count, max_logits, weight_sums, rescale);
                accumulate_values(scratch, key, key_count, rescale);
            }
        }

        // Normalize the output, and transpose it back.
        for (int vector = 0; vector * lanes < query_count; vector++) {
            const Floats inverse_sums = select_above(weight_sums[vector], Floats{}, 1 / weight_sums[vector], Floats{});
            for (int dim = 0; dim < v_head_size; dim += lanes) {
                Ints square[lanes];
                Ints transposed[lanes];
                for (int i = 0; i < lanes; i++) {
                    store(&square[i], scratch.output[dim + i][vector] * inverse_sums);
                }
                transpose(square, transposed, 1);
                for (int lane = 0; lane < min(lanes, query_count - vector * lanes); lane++) {
                    store(get_result(first_query + vector * lanes + lane) + dim, transposed[lane]);
                }
            }
        }
    }

  private:
    const int64_t kv_head, sequence;
    const char *keys, *values;  // this group's first rows in the KV cache

    int64_t get_head(int64_t index) const { return kv_head * heads_per_group + index % heads_per_group; }

    float *get_result(int64_t index) const {
        return get_row<float>(node, get_head(index), index / heads_per_group, sequence);
    }

    // One vector of a query's mask, or zeros if there is no mask. Lanes from `key_count` on are -inf.
    static LW_INLINE Floats load_mask(const uint16_t *mask_row, int64_t first_key, int key_count) {
        if (key_count >= lanes) {
            return mask_row ? load_f16(mask_row + first_key) : Floats{};
        }
        uint16_t padded[lanes];
        for (int i = 0; i < lanes; i++) {
            padded[i] = i >= key_count ? f16_minus_infinity
                        : mask_row     ? mask_row[first_key + i]
                                       : 0;
        }
        return load_f16(padded);
    }

    // If the answer is `partial`, as on the diagonal of a causal mask, this also fills scratch.mask.
    Visibility classify_mask(TileScratch &scratch, const uint16_t *const *mask_rows, int64_t first_key,
                             int key_count) const {
        if (!mask) {
            return Visibility::all;
        }
        if (key_count == tile_keys) {
            const Ints minus_infinity = LW_MM(set1_epi16)(static_cast<short>(f16_minus_infinity));
            Ints any_nonzero{};
            Ints any_unmasked{};
            for (int query = 0; query < tile_queries; query++) {
                LW_UNROLL for (int key = 0; key < tile_keys; key += 2 * lanes) {
                    any_nonzero |= load<Ints>(mask_rows[query] + first_key + key);
                    any_unmasked |= load<Ints>(mask_rows[query] + first_key + key) ^ minus_infinity;
                }
            }
            if (is_zero(any_nonzero) || is_zero(any_unmasked)) {
                return is_zero(any_nonzero) ? Visibility::all : Visibility::none;
            }
        }
        for (int vector = 0; vector < tile_vectors; vector++) {
            for (int key = 0; key < key_count; key += lanes) {
                Ints square[lanes];
                for (int lane = 0; lane < lanes; lane++) {
                    store(&square[lane], load_mask(mask_rows[vector * lanes + lane], first_key + key, key_count - key));
                }
                transpose(square, reinterpret_cast<Ints *>(&scratch.mask[key][vector]), tile_vectors);
            }
        }
        return Visibility::partial;
    }

    // Converts rows of K or V into scratch.kv_f32, and prefetches the next tile's into L2.
    // Rows from `key_count` on repeat the last one, up to a whole strip.
    static LW_NOINLINE void convert_kv_rows(TileScratch &scratch, const ggml_tensor *cache, const char *rows,
                                            int key_count) {
        const size_t key_bytes = cache->nb[1];
        const int head_size = static_cast<int>(cache->ne[0]);
        dispatch_kv_type(cache->type, [&](auto reader) {
            const size_t row_bytes = reader.locate(head_size);
            for (int i = 0; i < ceil_div(key_count, strip_rows) * strip_rows; i++) {
                const char *row = rows + min(i, key_count - 1) * key_bytes;
                for (size_t offset = 0; offset < row_bytes + cache_line - 1; offset += cache_line) {
                    __builtin_prefetch(row + tile_keys * key_bytes + min(offset, row_bytes - 1), 0, 2);
                }
                for (int dim = 0; dim < head_size; dim += kv_step) {
                    const KvValues converted = load_kv_values(reader, row, dim);
                    store(&scratch.kv_f32[i][dim], converted.vectors[0]);
                    store(&scratch.kv_f32[i][dim + lanes], converted.vectors[1]);
                }
            }
        });
    }

    // logits = K Q^T
    void compute_logits(TileScratch &scratch, int64_t first_key, int key_count) const {
        convert_kv_rows(scratch, k, keys + first_key * k->nb[1], key_count);
        for (int key = 0; key < key_count; key += strip_rows) {
            PerQuery sums[strip_rows] = {};
            const auto k_element = [&](int i, int dim) { return scratch.kv_f32[key + i][dim]; };
            accumulate_strip(sums, scratch.queries, k_head_size, k_element);
            LW_UNROLL for (int i = 0; i < strip_rows; i++) {
                LW_UNROLL for (int vector = 0; vector < tile_vectors; vector++) {
                    scratch.logits[key + i][vector] = sums[i][vector];
                }
            }
        }
        for (int key = 0; soft_cap != 0 && key < key_count; key++) {
            for (Floats &logits : scratch.logits[key]) {
                logits = cap_logits(logits);
            }
        }
    }

    // Masks the logits and replaces them with weights. Sets `rescale`, by which the output so far must be multiplied.
    static void update_softmax(TileScratch &scratch, Visibility visibility, int key_count, PerQuery &max_logits,
                               PerQuery &weight_sums, PerQuery &rescale) {
        for (int vector = 0; vector < tile_vectors; vector++) {
            Floats new_max = max_logits[vector];
            for (int key = 0; key < key_count; key++) {
                Floats &logit = scratch.logits[key][vector];
                if (visibility == Visibility::partial) {
                    const Floats bias = scratch.mask[key][vector];
                    logit = select_above(bias, splat(-INFINITY), logit + bias, bias);
                }
                new_max = vmax(new_max, logit);
            }
            rescale[vector] = vexp(max_logits[vector] - new_max);
            max_logits[vector] = new_max;

            Floats tile_sum{};
            for (int key = 0; key < key_count; key++) {
                const Floats weight = vexp(scratch.logits[key][vector] - new_max);
                scratch.logits[key][vector] = weight;
                tile_sum += weight;
            }
            weight_sums[vector] = fmadd(weight_sums[vector], rescale[vector], tile_sum);
        }
    }

    // output = rescale * output + V^T weights
    void accumulate_values(TileScratch &scratch, int64_t first_key, int key_count, const PerQuery &rescale) const {
        convert_kv_rows(scratch, v, values + first_key * v->nb[1], key_count);
        for (int dim = 0; dim < v_head_size; dim += strip_rows) {
            PerQuery sums[strip_rows];
            LW_UNROLL for (int i = 0; i < strip_rows; i++) {
                LW_UNROLL for (int vector = 0; vector < tile_vectors; vector++) {
                    sums[i][vector] = scratch.output[dim + i][vector] * rescale[vector];
                }
            }
            const auto v_element = [&](int i, int key) { return scratch.kv_f32[key][dim + i]; };
            accumulate_strip(sums, scratch.logits, key_count, v_element);
            LW_UNROLL for (int i = 0; i < strip_rows; i++) {
                LW_UNROLL for (int vector = 0; vector < tile_vectors; vector++) {
                    scratch.output[dim + i][vector] = sums[i][vector];
                }
            }
        }
    }
};

}  // namespace
}  // namespace lw

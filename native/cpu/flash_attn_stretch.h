// The two matmuls of decode attention, for a stretch of 16 keys and a bundle of 4 query heads that share their KV head.
//
// Formula: logits[query][key] = q . k, and output[query] += weight[query][key] * v.
// With a quantized K, the queries are quantized to int8 with one scale per 32 values, as in upstream's kernel. Each
// block then adds k_scale * (q_scale * dot + offset), as in mul_mat.cpp. A quantized V's scales multiply the weights.
//
// Layout: K and V are read in place. Lanes run along the head dimension, except for a quantized K. That is transposed,
// so that each lane is one key, and needs no horizontal sum.
//
// Loop nest:
//   for each few keys, 2 vectors of the K head, and query       dot_f16_keys
//     dots[query][key] += q * k
//   for each vector of keys, block, 4 quants and query          dot_quantized_keys
//     dots[query] += dot(quants, broadcast q)
//   for each few vectors of the V head, key and query           add_values
//     output[query] += weight * v
//
// Registers: an F16 K has one accumulator for each lane, as 4 queries x 4 keys (2 with AVX2), so that one reduction
// gives a vector of logits. A quantized K has 8 vectors of quants, and 2 accumulators for each query. The output has
// 4 queries x 4 vectors (2 with AVX2), and a few vectors of V besides.
#pragma once

#include "kv_cache.h"
#include "parallel.h"
#include "prefetch.h"

namespace lw {
namespace {

constexpr int stretch_keys = 16;
constexpr int bundle_heads = 4;

using BundleQueries = const void *[bundle_heads];         // each is F32, or QueryBlocks if K is quantized
using StretchLogits = float[bundle_heads][stretch_keys];  // the softmax turns them into weights

struct QueryBlock {
    int8_t quants[block_size];
    float scale;
    float offset;  // accounts for the zero point of K
};

void quantize_query(const float *values, int head_size, int zero_point, QueryBlock *blocks) {
    constexpr int vectors = block_size / lanes;
    for (int block = 0; block < head_size / block_size; block++, values += block_size) {
        Floats magnitudes{};
        LW_UNROLL for (int i = 0; i < vectors; i++) {
            magnitudes = vmax(magnitudes, LW_MM(andnot_ps)(splat(-0.0f), load<Floats>(values + i * lanes)));
        }
        const float amax = hmax(magnitudes);
        const float inverse_scale = amax > 1e-36f ? 127 / amax : 0;  // below that, it would overflow
        int32_t quants[block_size];
        LW_UNROLL for (int i = 0; i < vectors; i++) {
            store(quants + i * lanes, LW_MM(cvtps_epi32)(load<Floats>(values + i * lanes) * inverse_scale));
        }
        int sum = 0;
        for (int i = 0; i < block_size; i++) {
            blocks[block].quants[i] = static_cast<int8_t>(quants[i]);
            sum += blocks[block].quants[i];
        }
        blocks[block].scale = amax / 127;
        blocks[block].offset = -zero_point * sum * blocks[block].scale;
    }
}

template <int locality> LW_INLINE void prefetch_rows(const char *first, const size_t *offsets, int count) {
    LW_UNROLL for (int i = 0; i < count; i++) {
        __builtin_prefetch(first + offsets[i], 0, locality);
    }
}

// Where a stretch's rows lie in K or V, in bytes from any head's first row.
struct KvStretch {
    // Takes the first 16 of `count` keys. After the last of all, this thread will read the row at `afterwards`.
    KvStretch(const ggml_tensor *cache, const int32_t *keys, int count, ptrdiff_t afterwards)
        : head_size(cache->ne[0]), key_count(min(count, stretch_keys)), is_to_l1(prefetches_to_l1()) {
        for (int i = 0; i < stretch_keys; i++) {
            offsets[i] = keys[i] * cache->nb[1];
        }
        bytes_ahead = (count > stretch_keys ? keys[stretch_keys] * cache->nb[1] : afterwards) - offsets[0];
    }

    // Prefetches what the next stretch has in place of values + rows[i], for each i below `count`.
    LW_INLINE void prefetch_next(const char *values, const size_t *rows, int count) const {
        if (is_to_l1) {
            prefetch_rows<into_l1>(values + bytes_ahead, rows, count);
        } else {
            prefetch_rows<into_l2>(values + bytes_ahead, rows, count);
        }
    }

    const size_t head_size;
    const size_t key_count;
    const bool is_to_l1;
    size_t offsets[stretch_keys];
    ptrdiff_t bytes_ahead;
};

// These two write q . k for a whole stretch.
LW_NOINLINE void dot_f16_keys(const KvStretch &k, const char *head, const BundleQueries &queries, StretchLogits &logits) {
    constexpr int keys_at_once = lanes / bundle_heads;
    for (int key = 0; key < stretch_keys; key += keys_at_once) {
        Floats sums[lanes];
        const auto add_step = [&](size_t dim, bool is_first) {
            k.prefetch_next(head + KvF16::locate(dim), k.offsets + key, keys_at_once);
            LW_UNROLL for (int i = 0; i < keys_at_once; i++) {
                const KvValues values = KvF16::load_unscaled(head + k.offsets[key + i], dim);
                LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
                    const float *q = static_cast<const float *>(queries[query]) + dim;
                    Floats &sum = sums[query * keys_at_once + i];
                    sum = fmadd(load<Floats>(q), values.vectors[0], is_first ? splat(-0.0f) : sum);
                    sum = fmadd(load<Floats>(q + lanes), values.vectors[1], sum);
                }
            }
        };
        add_step(0, true);
        for (size_t dim = kv_step; dim < k.head_size; dim += kv_step) {
            add_step(dim, false);
        }
        float dots[bundle_heads][keys_at_once];
        store(dots, hsum_lanes(sums));
        LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
            std::memcpy(&logits[query][key], dots[query], sizeof dots[query]);
        }
    }
}

template <typename Reader>
LW_NOINLINE void dot_quantized_keys(const KvStretch &k, const char *head, const BundleQueries &queries, StretchLogits &logits) {
    constexpr int steps = block_size / 4;
    for (int key = 0; key < stretch_keys; key += lanes) {
        Floats sums[bundle_heads] = {};
        for (size_t block = 0; block < k.head_size / block_size; block++) {
            const char *first = head + block * sizeof(typename Reader::Block);
            k.prefetch_next(first, hide_pointer(k.offsets + key), lanes);
            const TransposedBlock transposed = Reader::load_transposed(first, hide_pointer(k.offsets + key));
            const Floats scales = Reader::load_scales(first, hide_pointer(k.offsets + key));
            const auto get_block = [&](int query) -> auto & { return static_cast<const QueryBlock *>(queries[query])[block]; };
            DotOf<typename Reader::Format> dots[bundle_heads];
            LW_UNROLL for (int step = 0; step < steps; step++) {
                LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
                    const Ints four = LW_MM(set1_epi32)(load<int32_t>(get_block(query).quants + 4 * step));
                    dots[query].accumulate(transposed.quants[step], four, step, steps);
                }
            }
            LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
                const QueryBlock &q = get_block(query);
                sums[query] = fmadd(fmadd(dots[query].get_sums(), splat(q.scale), splat(q.offset)), scales, sums[query]);
            }
        }
        LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
            store(&logits[query][key], sums[query]);
        }
    }
}

// Multiplies the weights by the scales of the block that begins at `first` in a head's first row.
template <typename Reader>
LW_INLINE void scale_weights(const KvStretch &v, const char *first, const StretchLogits &weights, StretchLogits &scaled) {
    LW_UNROLL for (int key = 0; key < stretch_keys; key += lanes) {
        const Floats scales = Reader::load_scales(first, hide_pointer(v.offsets + key));
        LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
            store(&scaled[query][key], load<Floats>(&weights[query][key]) * scales);
        }
    }
}

// add_values for `steps` of kv_step dimensions, from `dim` on.
template <typename Reader, int steps>
LW_INLINE void add_value_steps(const KvStretch &v, const char *head, size_t dim, const StretchLogits &weights, float *outputs,
                               int output_stride) {
    [[maybe_unused]] alignas(cache_line) StretchLogits scaled[steps];
    if constexpr (Reader::is_quantized) {
        LW_UNROLL for (int step = 0; step < steps; step++) {
            scale_weights<Reader>(v, head + Reader::locate(dim + step * kv_step), weights, scaled[step]);
        }
    }

    constexpr int vectors = 2 * steps;
    const auto get_output = [&](int i) { return outputs + i / vectors * output_stride + dim + i % vectors * lanes; };
    Floats sums[bundle_heads * vectors];
    LW_UNROLL for (int i = 0; i < bundle_heads * vectors; i++) {
        sums[i] = load<Floats>(get_output(i));
    }
    size_t key = 0;
    do {
        KvValues values[steps];
        LW_UNROLL for (int step = 0; step < steps; step++) {
            const char *shifted_head = head + Reader::locate(step * kv_step);  // a constant offset from the first step's
            v.prefetch_next(shifted_head + Reader::locate(dim), v.offsets + key, 1);
            values[step] = Reader::load_unscaled(shifted_head + v.offsets[key], dim);
        }
        LW_UNROLL for (int i = 0; i < bundle_heads * vectors; i++) {
            const int query = i / vectors, step = i % vectors / 2;
            const float weight = Reader::is_quantized ? scaled[step][query][key] : weights[query][key];
            sums[i] = fmadd(splat(weight), values[step].vectors[i % 2], sums[i]);
        }
    } while (++key < v.key_count);
    LW_UNROLL for (int i = 0; i < bundle_heads * vectors; i++) {
        store(get_output(i), sums[i]);
    }
}

// Adds a stretch's rows, times their weights, to each query's output.
template <typename Reader>
LW_NOINLINE void add_values(const KvStretch &v, const char *head, const StretchLogits &weights, float *outputs,
                            int output_stride) {
    constexpr int steps = lanes / 8;  // their sums take half of the registers
    const size_t whole = v.head_size / (steps * kv_step);
    for (size_t i = 0; i < whole; i++) {
        add_value_steps<Reader, steps>(v, head, i * steps * kv_step, weights, outputs, output_stride);
    }
    if (steps > 1 && v.head_size % (steps * kv_step)) {
        add_value_steps<Reader, 1>(v, head, whole * steps * kv_step, weights, outputs, output_stride);
    }
}

// The kernels for one node's types of K and V.
struct StretchKernels {
    StretchKernels(ggml_type k_type, ggml_type v_type) {
        dispatch_kv_type(k_type, [&](auto reader) {
            using Reader = decltype(reader);
            if constexpr (Reader::is_quantized) {
                dot_keys = dot_quantized_keys<Reader>;
                k_zero_point = Reader::Format::zero_point;
            }
        });
        dispatch_kv_type(v_type, [&](auto reader) { add_values = lw::add_values<decltype(reader)>; });
    }

    decltype(&dot_f16_keys) dot_keys = dot_f16_keys;
    decltype(&lw::add_values<KvF16>) add_values = nullptr;
    int k_zero_point = 0;
};

}  // namespace
}  // namespace lw

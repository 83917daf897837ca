// Flash attention for a few positions, as in token generation (decode). Each row of the KV cache is read and converted
// once for four query heads that share it.
//
// Formula: as in flash_attn.cpp, but not online. Each segment of 256 keys gives its own max, sum and output, which are
// then merged in order. Segments have fixed bounds, so the result does not depend on the threads.
//
// Layout: K and V are read in place, and lanes run along the head dimension. The KV heads of a key lie next to each
// other, so a chunk takes several heads, and turns to the next after 16 keys. Memory is then read almost in order.
// Masked keys are never read: they may be left over from another sequence, and infinite.
//
// Loop nest:
//   parallel for each position, segment and range of bundles     attend_segment; a bundle is 4 query heads
//     list the keys that are not masked
//     for each 16 keys, and bundle                               dot_keys
//       for each few keys, 2 vectors of the K head, and query
//         dots[query][key] += q * k
//     for each query                                             apply_softmax
//     for each 16 keys, and bundle                               add_values
//       for each few vectors of the V head, key and query
//         output[query] += weight * v
//   parallel for each position and head                          merge_segments
//
// Registers: q K^T has one accumulator for each lane, as 4 queries x 4 keys (2 with AVX2), so that one reduction gives
// a vector of logits. The output has 4 queries x 4 vectors (2 with AVX2). Both need a few vectors of K or V besides.
#pragma once

#include "flash_attn_operands.h"

namespace lw {
namespace {

constexpr int segment_keys = 256;
constexpr int stretch_keys = 16;
constexpr int bundle_heads = 4;
constexpr int max_chunk_bundles = 8;

using BundleLogits = float[bundle_heads][segment_keys];  // apply_softmax turns them into weights

// One thread's work memory.
struct alignas(cache_line) SegmentScratch {
    BundleLogits logits[max_chunk_bundles];
    float mask[segment_keys];
    int32_t keys[segment_keys];  // those that are not masked. The last is repeated, up to a whole stretch
};

// One KV head's rows for a stretch of keys.
struct KvStretch {
    const char *head;
    size_t key_bytes;
    int head_size;
    const int32_t *keys;

    LW_INLINE const char *get_row(int i) const { return head + keys[i] * key_bytes; }

    // Also prefetches the same values of the next stretch, which most likely follows this one.
    template <typename Reader> LW_INLINE KvValues load_values(const char *row, size_t dim) const {
        __builtin_prefetch(row + Reader::locate(dim) + stretch_keys * key_bytes, 0, 2);
        return Reader::load_values(row, dim);
    }
};

// Writes q . k for a whole stretch into logits[query][first...].
template <typename Reader>
LW_NOINLINE void dot_keys(const KvStretch &stretch, const float *const (&queries)[bundle_heads], BundleLogits &logits,
                          int first) {
    constexpr int keys_at_once = lanes / bundle_heads;
    const KvStretch k = stretch;  // which the stores cannot change
    for (int key = 0; key < stretch_keys; key += keys_at_once) {
        const char *rows[keys_at_once];
        LW_UNROLL for (int i = 0; i < keys_at_once; i++) {
            rows[i] = k.get_row(key + i);
        }
        Floats sums[lanes];
        const auto add_step = [&](size_t dim, bool is_first) {
            LW_UNROLL for (int i = 0; i < keys_at_once; i++) {
                const KvValues values = k.load_values<Reader>(rows[i], dim);
                LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
                    Floats &sum = sums[query * keys_at_once + i];
                    sum = fmadd(load<Floats>(queries[query] + dim), values.vectors[0], is_first ? splat(-0.0f) : sum);
                    sum = fmadd(load<Floats>(queries[query] + dim + lanes), values.vectors[1], sum);
                }
            }
        };
        add_step(0, true);
        for (size_t dim = kv_step; dim < static_cast<size_t>(k.head_size); dim += kv_step) {
            add_step(dim, false);
        }
        float dots[bundle_heads][keys_at_once];
        store(dots, hsum_lanes(sums));
        LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
            std::memcpy(&logits[query][first + key], dots[query], sizeof dots[query]);
        }
    }
}

// add_values for `steps` of kv_step dimensions, from `dim` on.
template <typename Reader, int steps>
LW_INLINE void add_value_steps(const KvStretch &v, size_t dim, int key_count, const BundleLogits &weights, int first,
                               float *outputs, int output_stride) {
    constexpr int vectors = 2 * steps;
    const auto get_output = [&](int i) { return outputs + i / vectors * output_stride + dim + i % vectors * lanes; };
    Floats sums[bundle_heads * vectors];
    LW_UNROLL for (int i = 0; i < bundle_heads * vectors; i++) {
        sums[i] = load<Floats>(get_output(i));
    }
    int key = 0;
    do {
        KvValues values[steps];
        LW_UNROLL for (int step = 0; step < steps; step++) {
            values[step] = v.load_values<Reader>(v.get_row(key), dim + step * kv_step);
        }
        LW_UNROLL for (int i = 0; i < bundle_heads * vectors; i++) {
            sums[i] = fmadd(splat(weights[i / vectors][first + key]), values[i % vectors / 2].vectors[i % 2], sums[i]);
        }
    } while (++key < key_count);
    LW_UNROLL for (int i = 0; i < bundle_heads * vectors; i++) {
        store(get_output(i), sums[i]);
    }
}

// Adds the first `key_count` rows of a stretch, times weights[query][first...], to each query's output.
template <typename Reader>
LW_NOINLINE void add_values(const KvStretch &stretch, int key_count, const BundleLogits &weights, int first, float *outputs,
                            int output_stride) {
    constexpr int steps = lanes / 8;  // their sums take half of the registers
    const KvStretch v = stretch;
    const size_t whole = v.head_size / (steps * kv_step);
    for (size_t i = 0; i < whole; i++) {
        add_value_steps<Reader, steps>(v, i * steps * kv_step, key_count, weights, first, outputs, output_stride);
    }
    if (steps > 1 && v.head_size % (steps * kv_step)) {
        add_value_steps<Reader, 1>(v, whole * steps * kv_step, key_count, weights, first, outputs, output_stride);
    }
}

class DecodeAttention : Attention {
  public:
    explicit DecodeAttention(const ggml_tensor *node)
        : Attention(node),
          positions(q->ne[1] * q->ne[3]),
          segments(ceil_div(k->ne[1], segment_keys)),
          bundles_per_group(ceil_div(heads_per_group, bundle_heads)),
          bundles(k->ne[2] * bundles_per_group),
          partial_floats(v_head_size + lanes) {}

    size_t count_work_bytes(int threads) const {
        return threads * sizeof(SegmentScratch) + positions * segments * bundles * bundle_heads * partial_floats * sizeof(float);
    }

    void compute(const ggml_compute_params *params) {
        SegmentScratch *scratches = reinterpret_cast<SegmentScratch *>(align_work_buffer(params));
        partials = reinterpret_cast<float *>(scratches + params->nth);

        // The bundles are split only to give the threads enough chunks, or to fit the scratch, and then evenly.
        const int64_t wanted_ranges = min(bundles, ceil_div(2 * params->nth, positions * segments));
        const int64_t fitting_bundles = min(ceil_div(bundles, wanted_ranges), max_chunk_bundles);
        const int64_t chunk_bundles = ceil_div(bundles, ceil_div(bundles, fitting_bundles));
        const int64_t ranges = ceil_div(bundles, chunk_bundles);
        parallel_for(params, positions * segments * ranges, [&](int64_t chunk) {
            const int64_t first = chunk % ranges * chunk_bundles;
            attend_segment(scratches[params->ith], chunk / ranges / segments, chunk / ranges % segments, first,
                           min(chunk_bundles, bundles - first));
        });

        ggml_barrier(params->threadpool);
        const int64_t count = positions * q->ne[2];
        for (int64_t i = count * params->ith / params->nth; i < count * (params->ith + 1) / params->nth; i++) {
            merge_segments(i / q->ne[2], i % q->ne[2]);
        }
    }

  private:
    const int64_t positions;  // of all sequences
    const int64_t segments, bundles_per_group, bundles;
    const int partial_floats;   // one query's output for one segment, then its max and its sum
    float *partials = nullptr;  // [position][segment][bundle][head in the bundle]

    float *get_partial(int64_t position, int64_t segment, int64_t bundle, int64_t head_in_bundle) const {
        const int64_t index = ((position * segments + segment) * bundles + bundle) * bundle_heads + head_in_bundle;
        return partials + index * partial_floats;
    }

    // Fills scratch.keys and scratch.mask, and returns the number of keys.
    int list_keys(SegmentScratch &scratch, int64_t position, int64_t segment) const {
        const uint16_t *mask_row = get_mask_row(position % q->ne[1], 0, position / q->ne[1]);
        const int64_t end = min((segment + 1) * segment_keys, k->ne[1]);
        int count = 0;
        for (int64_t key = segment * segment_keys; key < end; key++) {
            const uint16_t bias = mask_row ? mask_row[key] : 0;
            if (bias != f16_minus_infinity) {
                scratch.keys[count] = static_cast<int32_t>(key);
                scratch.mask[count++] = _cvtsh_ss(bias);
            }
        }
        for (int i = count; i < GGML_PAD(count, stretch_keys); i++) {
            scratch.keys[i] = scratch.keys[count - 1];
            scratch.mask[i] = -INFINITY;
        }
        return count;
    }

    // Replaces a query's dot products with weights, and starts its partial result.
    void apply_softmax(float *logits, const float *mask_values, int key_count, float *partial) const {
        Floats maxima = splat(initial_max);
        for (int key = 0; key < key_count; key += lanes) {
            const Floats masked = cap_logits(load<Floats>(logits + key) * scale) + load<Floats>(mask_values + key);
            store(logits + key, masked);
            maxima = vmax(maxima, masked);
        }
        const float max_logit = hmax(maxima);
        Floats sums{};
        for (int key = 0; key < key_count; key += lanes) {
            const Floats weights = vexp(load<Floats>(logits + key) - max_logit);
            store(logits + key, weights);
            sums += weights;
        }
        std::memset(partial, 0, v_head_size * sizeof(float));
        partial[v_head_size] = max_logit;
        partial[v_head_size + 1] = hsum(fold_to_256(sums));
    }

    void attend_segment(SegmentScratch &scratch, int64_t position, int64_t segment, int64_t first_bundle,
                        int64_t bundle_count) const {
        const int64_t sequence = position / q->ne[1];
        const int key_count = list_keys(scratch, position, segment);

        // A group's last bundle may be partial, and then repeats the group's last head.
        const float *queries[max_chunk_bundles][bundle_heads];
        KvStretch keys[max_chunk_bundles], values[max_chunk_bundles];
        for (int i = 0; i < bundle_count; i++) {
            const int64_t kv_head = (first_bundle + i) / bundles_per_group;
            const int64_t first_head = (first_bundle + i) % bundles_per_group * bundle_heads;
            for (int head = 0; head < bundle_heads; head++) {
                const int64_t in_group = min(first_head + head, heads_per_group - 1);
                queries[i][head] = get_row<float>(q, position % q->ne[1], kv_head * heads_per_group + in_group, sequence);
            }
            keys[i] = {get_kv_rows(k, kv_head, sequence), k->nb[1], k_head_size, nullptr};
            values[i] = {get_kv_rows(v, kv_head, sequence), v->nb[1], v_head_size, nullptr};
        }

        decltype(&dot_keys<KvF16>) dot = nullptr;
        dispatch_kv_type(k->type, [&](auto reader) { dot = dot_keys<decltype(reader)>; });
        for (int key = 0; key < key_count; key += stretch_keys) {
            for (int i = 0; i < bundle_count; i++) {
                keys[i].keys = scratch.keys + key;
                dot(keys[i], queries[i], scratch.logits[i], key);
            }
        }

        for (int i = 0; i < bundle_count; i++) {
            for (int head = 0; head < bundle_heads; head++) {
                float *partial = get_partial(position, segment, first_bundle + i, head);
                apply_softmax(scratch.logits[i][head], scratch.mask, key_count, partial);
            }
        }

        decltype(&add_values<KvF16>) add = nullptr;
        dispatch_kv_type(v->type, [&](auto reader) { add = add_values<decltype(reader)>; });
        for (int key = 0; key < key_count; key += stretch_keys) {
            for (int i = 0; i < bundle_count; i++) {
                values[i].keys = scratch.keys + key;
                add(values[i], static_cast<int>(min(stretch_keys, key_count - key)), scratch.logits[i], key,
                    get_partial(position, segment, first_bundle + i, 0), partial_floats);
            }
        }
    }

    void merge_segments(int64_t position, int64_t head) const {
        const int64_t in_group = head % heads_per_group;
        const int64_t bundle = head / heads_per_group * bundles_per_group + in_group / bundle_heads;
        const auto get_segment = [&](int64_t segment) { return get_partial(position, segment, bundle, in_group % bundle_heads); };

        const float sink = get_sink(head);
        float max_logit = std::fmax(initial_max, sink);
        for (int64_t segment = 0; segment < segments; segment++) {
            max_logit = std::fmax(max_logit, get_segment(segment)[v_head_size]);
        }
        float *result = get_row<float>(node, head, position % q->ne[1], position / q->ne[1]);
        std::memset(result, 0, v_head_size * sizeof(float));
        Floats sum = vexp(splat(sink - max_logit));
        for (int64_t segment = 0; segment < segments; segment++) {
            const float *partial = get_segment(segment);
            const Floats rescale = vexp(splat(partial[v_head_size] - max_logit));
            sum = fmadd(splat(partial[v_head_size + 1]), rescale, sum);
            for (int dim = 0; dim < v_head_size; dim += lanes) {
                store(result + dim, fmadd(load<Floats>(partial + dim), rescale, load<Floats>(result + dim)));
            }
        }
        const Floats inverse_sum = select_above(sum, Floats{}, 1 / sum, Floats{});
        for (int dim = 0; dim < v_head_size; dim += lanes) {
            store(result + dim, load<Floats>(result + dim) * inverse_sum);
        }
    }
};

}  // namespace
}  // namespace lw

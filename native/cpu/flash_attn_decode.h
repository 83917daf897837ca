// Flash attention for a few positions, as in token generation (decode). Each row of the KV cache is read and converted
// once for four query heads that share it.
//
// Formula: as in flash_attn.cpp, but not online. Each segment of 256 keys gives its own max, sum and output, which are
// then merged in order. Segments have fixed bounds, so the result does not depend on the threads.
//
// Layout: K and V are read in place. The KV heads of a key lie next to each other, so a chunk takes several heads, and
// turns to the next after 16 keys. Memory is then read almost in order.
// Masked keys are never read: they may be left over from another sequence, and infinite.
//
// Loop nest:
//   each thread quantizes its share of the queries, if K is quantized
//   parallel for each position, segment and range of bundles     attend_segment; a bundle is 4 query heads
//     list the keys that are not masked
//     for each 16 keys, and bundle                               q . k, in flash_attn_stretch.h
//     for each query                                             apply_softmax
//     for each 16 keys, and bundle                               output += weight * v, in flash_attn_stretch.h
//   parallel for each position and head                          merge_segments
#pragma once

#include "flash_attn_operands.h"
#include "flash_attn_stretch.h"

namespace lw {
namespace {

constexpr int segment_keys = 256;
constexpr int max_chunk_bundles = 8;

// One thread's work memory.
struct alignas(cache_line) SegmentScratch {
    StretchLogits logits[max_chunk_bundles][segment_keys / stretch_keys];
    float mask[segment_keys];
    int32_t keys[segment_keys];  // those that are not masked. The last is repeated, up to a whole stretch
};

class DecodeAttention : Attention {
  public:
    explicit DecodeAttention(const ggml_tensor *node)
        : Attention(node),
          kernels(k->type, v->type),
          positions(q->ne[1] * q->ne[3]),
          segments(ceil_div(k->ne[1], segment_keys)),
          bundles_per_group(ceil_div(heads_per_group, bundle_heads)),
          bundles(k->ne[2] * bundles_per_group),
          partial_floats(v_head_size + lanes),
          query_blocks(k->type == GGML_TYPE_F16 ? 0 : k_head_size / block_size) {}

    size_t count_work_bytes(int threads) const {
        return threads * sizeof(SegmentScratch) + count_partials() * partial_floats * sizeof(float) +
               positions * q->ne[2] * query_blocks * sizeof(QueryBlock);
    }

    void compute(const ggml_compute_params *params) {
        SegmentScratch *scratches = reinterpret_cast<SegmentScratch *>(align_work_buffer(params));
        partials = reinterpret_cast<float *>(scratches + params->nth);
        quantized_queries = reinterpret_cast<QueryBlock *>(partials + count_partials() * partial_floats);

        // This thread's share of the queries. parallel_for's barrier waits for the others.
        const int64_t begin = positions * q->ne[2] * params->ith / params->nth;
        const int64_t end = positions * q->ne[2] * (params->ith + 1) / params->nth;
        for (int64_t i = begin; query_blocks > 0 && i < end; i++) {
            quantize_query(get_f32_query(i / q->ne[2], i % q->ne[2]), k_head_size, kernels.k_zero_point,
                           quantized_queries + i * query_blocks);
        }

        // The bundles are split only to give the threads enough chunks, or to fit the scratch, and then evenly.
        const int64_t wanted_ranges = min(bundles, ceil_div(2 * params->nth, positions * segments));
        const int64_t fitting_bundles = min(ceil_div(bundles, wanted_ranges), max_chunk_bundles);
        const int64_t chunk_bundles = ceil_div(bundles, ceil_div(bundles, fitting_bundles));
        const int64_t ranges = ceil_div(bundles, chunk_bundles);
        parallel_for(params, positions * segments * ranges, [&](int64_t chunk) {
            const int64_t first = chunk % ranges * chunk_bundles;
            attend_segment(scratches[params->ith], chunk / ranges / segments, chunk / ranges % segments, first,
                           min(chunk_bundles, bundles - first), params->nth);
        });

        ggml_barrier(params->threadpool);
        for (int64_t i = begin; i < end; i++) {
            merge_segments(i / q->ne[2], i % q->ne[2]);
        }
    }

  private:
    const StretchKernels kernels;
    const int64_t positions;  // of all sequences
    const int64_t segments, bundles_per_group, bundles;
    const int partial_floats;                 // one query's output for one segment, then its max and its sum
    const int query_blocks;                   // 0 if the queries stay F32
    float *partials = nullptr;                // [position][segment][bundle][head in the bundle]
    QueryBlock *quantized_queries = nullptr;  // [position][head][block]

    int64_t count_partials() const { return positions * segments * bundles * bundle_heads; }

    const float *get_f32_query(int64_t position, int64_t head) const {
        return get_row<float>(q, position % q->ne[1], head, position / q->ne[1]);
    }

    const void *get_query(int64_t position, int64_t head) const {
        if (query_blocks > 0) {
            return quantized_queries + (position * q->ne[2] + head) * query_blocks;
        }
        return get_f32_query(position, head);
    }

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

    // Replaces a bundle's dot products with weights, and starts its partial results.
    void apply_softmax(StretchLogits *stretches, const float *mask_values, size_t key_count, float *partial) const {
        const auto get_logits = [&](int query, size_t key) { return &stretches[key / stretch_keys][query][key % stretch_keys]; };
        Floats maxima[bundle_heads];
        LW_UNROLL for (Floats &maximum : maxima) {
            maximum = splat(initial_max);
        }
        for (size_t key = 0; key < key_count; key += lanes) {
            LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
                const Floats masked = cap_logits(load<Floats>(get_logits(query, key)) * scale) + load<Floats>(mask_values + key);
                store(get_logits(query, key), masked);
                maxima[query] = vmax(maxima[query], masked);
            }
        }
        float max_logits[bundle_heads];
        LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
            max_logits[query] = hmax(maxima[query]);
        }
        Floats sums[bundle_heads] = {};
        for (size_t key = 0; key < key_count; key += lanes) {
            LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
                const Floats weights = vexp(load<Floats>(get_logits(query, key)) - max_logits[query]);
                store(get_logits(query, key), weights);
                sums[query] += weights;
            }
        }
        std::memset(partial, 0, bundle_heads * partial_floats * sizeof(float));
        LW_UNROLL for (int query = 0; query < bundle_heads; query++) {
            partial[query * partial_floats + v_head_size] = max_logits[query];
            partial[query * partial_floats + v_head_size + 1] = hsum(fold_to_256(sums[query]));
        }
    }

    void attend_segment(SegmentScratch &scratch, int64_t position, int64_t segment, int64_t first_bundle,
                        int64_t bundle_count, int threads) const {
        const int64_t sequence = position / q->ne[1];
        const int key_count = list_keys(scratch, position, segment);

        // A group's last bundle may be partial, and then repeats the group's last head.
        BundleQueries queries[max_chunk_bundles];
        const char *k_heads[max_chunk_bundles] = {};
        const char *v_heads[max_chunk_bundles] = {};
        for (int i = 0; i < bundle_count; i++) {
            const int64_t kv_head = (first_bundle + i) / bundles_per_group;
            const int64_t first_head = (first_bundle + i) % bundles_per_group * bundle_heads;
            for (int head = 0; head < bundle_heads; head++) {
                const int64_t in_group = min(first_head + head, heads_per_group - 1);
                queries[i][head] = get_query(position, kv_head * heads_per_group + in_group);
            }
            k_heads[i] = get_kv_rows(k, kv_head, sequence);
            v_heads[i] = get_kv_rows(v, kv_head, sequence);
        }

        const ptrdiff_t k_to_v = v_heads[0] - k_heads[0];
        for (int key = 0; key < key_count; key += stretch_keys) {
            const KvStretch stretch(k, scratch.keys + key, key_count - key, k_to_v + scratch.keys[0] * v->nb[1]);
            for (int i = 0; i < bundle_count; i++) {
                kernels.dot_keys(stretch, k_heads[i], queries[i], scratch.logits[i][key / stretch_keys]);
            }
        }

        for (int i = 0; i < bundle_count; i++) {
            apply_softmax(scratch.logits[i], scratch.mask, key_count, get_partial(position, segment, first_bundle + i, 0));
        }

        const ptrdiff_t next_segment = (segment + threads) * segment_keys * k->nb[1] - k_to_v;
        for (int key = 0; key < key_count; key += stretch_keys) {
            const KvStretch stretch(v, scratch.keys + key, key_count - key, next_segment);
            for (int i = 0; i < bundle_count; i++) {
                kernels.add_values(stretch, v_heads[i], scratch.logits[i][key / stretch_keys],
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

// FLASH_ATTN_EXT over an F16 cache, in its plain form: no bias, cap, sinks or table of rows.
//
// A prompt's queries lie side by side in the lanes, so that the softmax needs no sum across lanes, and keys and values
// are only widened, never transposed. A few queries are taken one by one, with the keys side by side instead.
#include <cmath>

#include "operations.h"
#include "vectors.h"

namespace lw {
namespace {

constexpr int largest_head = 256;
constexpr int tile_vectors = 2, tile_queries = tile_vectors * lanes;
constexpr int tile_keys = 32;
constexpr int strip = lanes / 2;        // rows of a tile whose sums fill half of the registers
constexpr uint16_t hidden = 0xfc00;     // minus infinity
constexpr float lowest = -3e38f;        // stands for it as a maximum, since the two would give no number when subtracted

using Row = Floats[tile_vectors];

struct Scratch {
    Row queries[largest_head], results[largest_head];
    Row scores[tile_keys], mask[tile_keys];
    float widened[tile_keys][largest_head + lanes];  // padded, or all rows would share a few sets of the cache
};

enum class Visible { none, some, all };

// Adds factor(i, j) * rows[j] over all j to row i of a strip.
template <typename Factor> LW_INLINE void add_products(Row (&sums)[strip], const Row *rows, int count, Factor factor) {
    for (int j = 0; j < count; j++) {
        LW_UNROLL for (int i = 0; i < strip; i++) {
            const Floats each = splat(factor(i, j));
            LW_UNROLL for (int v = 0; v < tile_vectors; v++) { sums[i][v] = fused(each, rows[j][v], sums[i][v]); }
        }
    }
}

// The queries of one batch whose heads share their keys and values. They are counted by position, then by head.
class Group {
  public:
    Group(const ggml_tensor *node, int64_t number)
        : node(node), q(node->src[0]), k(node->src[1]), v(node->src[2]), mask(node->src[3]), heads(q->ne[2] / k->ne[2]),
          head(number % k->ne[2]), batch(number / k->ne[2]), key_size(static_cast<int>(k->ne[0])),
          value_size(static_cast<int>(v->ne[0])), scale(ggml_get_op_params_f32(node, 0)), keys(start(k)), values(start(v)) {}

    void tile(Scratch &scratch, int64_t first, int count) const {
        const uint16_t *masks[tile_queries] = {};
        for (int vector = 0; vector < tile_vectors; vector++) {
            const float *queries[lanes];
            for (int lane = 0; lane < lanes; lane++) {
                const int64_t number = first + least(vector * lanes + lane, count - 1);
                queries[lane] = query(number);
                masks[vector * lanes + lane] = mask_of(number);
            }
            for (int at = 0; at < key_size; at += lanes) {
                Ints square[lanes];
                for (int lane = 0; lane < lanes; lane++) {
                    store(&square[lane], load<Floats>(queries[lane] + at) * scale);
                }
                transpose(square, reinterpret_cast<Ints *>(&scratch.queries[at][vector]), tile_vectors);
            }
        }
        std::memset(scratch.results, 0, value_size * sizeof(Row));
        Row peak = {splat(lowest), splat(lowest)}, sum = {};
        for (int64_t key = 0; key < k->ne[1]; key += tile_keys) {
            const int present = static_cast<int>(least(tile_keys, k->ne[1] - key));
            if (const Visible visible = read_mask(scratch, masks, key, present); visible != Visible::none) {
                score(scratch, key, present);
                Row decay;
                weigh(scratch, visible, present, peak, sum, decay);
                blend(scratch, key, present, decay);
            }
        }
        for (int vector = 0; vector * lanes < count; vector++) {
            const Floats inverse = if_above(sum[vector], Floats{}, 1 / sum[vector], Floats{});
            for (int at = 0; at < value_size; at += lanes) {
                Ints square[lanes], turned[lanes];
                for (int i = 0; i < lanes; i++) {
                    store(&square[i], scratch.results[at + i][vector] * inverse);
                }
                transpose(square, turned, 1);
                for (int lane = 0; lane < least(lanes, count - vector * lanes); lane++) {
                    store(result(first + vector * lanes + lane) + at, turned[lane]);
                }
            }
        }
    }

    void single(int64_t number) const {
        const float *own = query(number);
        const uint16_t *masks = mask_of(number);
        Floats sums[largest_head / lanes] = {}, sum{};
        float peak = lowest;
        for (int64_t key = 0; key < k->ne[1]; key += lanes) {
            const int present = static_cast<int>(least(lanes, k->ne[1] - key));
            const Floats bias = bias_at(masks, key, present);
            if (!(most(bias) > -INFINITY)) {
                continue;
            }
            const Floats scores = if_above(bias, splat(-INFINITY), fused(products(own, key, present), splat(scale), bias), bias);
            const float raised = std::fmax(peak, most(scores));
            const Floats decay = exponential(splat(peak - raised)), weights = exponential(scores - raised);
            peak = raised;
            sum = fused(sum, decay, weights);
            // What a hidden place holds is never read: it may be left over from another text, and infinite.
            const char *seen[lanes];
            float factors[lanes];
            int count = 0;
            for (int i = 0; i < present; i++) {
                seen[count] = values + (key + i) * v->nb[1];
                factors[count] = weights[i];
                count += weights[i] != 0;
            }
            for (int at = 0; at < value_size / lanes; at += 2) {
                Floats first = sums[at] * decay, second = sums[at + 1] * decay;
                for (int i = 0; i < count; i++) {
                    first = fused(splat(factors[i]), halves(seen[i] + 2 * at * lanes), first);
                    second = fused(splat(factors[i]), halves(seen[i] + 2 * (at + 1) * lanes), second);
                }
                sums[at] = first;
                sums[at + 1] = second;
            }
        }
        const float whole = total(folded(sum));
        float *to = result(number);
        for (int at = 0; at < value_size / lanes; at++) {
            store(to + at * lanes, sums[at] * (whole == 0 ? 0 : 1 / whole));
        }
    }

  private:
    const ggml_tensor *node, *q, *k, *v, *mask;
    const int64_t heads, head, batch;
    const int key_size, value_size;
    const float scale;
    const char *keys, *values;

    template <typename T> static T *at(const ggml_tensor *tensor, int64_t i1, int64_t i2, int64_t i3) {
        return reinterpret_cast<T *>(static_cast<char *>(tensor->data) + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3]);
    }

    const char *start(const ggml_tensor *cache) const { return at<char>(cache, 0, head, batch / (q->ne[3] / cache->ne[3])); }
    int64_t head_of(int64_t number) const { return head * heads + number % heads; }
    const float *query(int64_t number) const { return at<float>(q, number / heads, head_of(number), batch); }
    float *result(int64_t number) const { return at<float>(node, head_of(number), number / heads, batch); }

    const uint16_t *mask_of(int64_t number) const {
        return mask ? at<uint16_t>(mask, number / heads, head_of(number) % mask->ne[2], batch % mask->ne[3]) : nullptr;
    }

    // One vector of a query's mask, in which the places past `present` are hidden.
    static LW_INLINE Floats bias_at(const uint16_t *masks, int64_t key, int present) {
        if (present >= lanes) {
            return masks ? halves(masks + key) : Floats{};
        }
        uint16_t padded[lanes];
        for (int i = 0; i < lanes; i++) {
            padded[i] = i >= present ? hidden : masks ? masks[key + i] : 0;
        }
        return halves(padded);
    }

    // A query's products with one key for each lane.
    LW_INLINE Floats products(const float *own, int64_t key, int present) const {
        __m256 eights[lanes / 8];
        for (int half = 0; half < lanes / 8; half++) {
            const char *rows[8];
            LW_UNROLL for (int i = 0; i < 8; i++) { rows[i] = keys + (key + least(8 * half + i, present - 1)) * k->nb[1]; }
            Floats sums[8] = {};
            for (int at = 0; at < key_size; at += lanes) {
                LW_UNROLL for (int i = 0; i < 8; i++) { sums[i] = fused(load<Floats>(own + at), halves(rows[i] + 2 * at), sums[i]); }
            }
            __m256 narrow[8];
            LW_UNROLL for (int i = 0; i < 8; i++) { narrow[i] = folded(sums[i]); }
            eights[half] = totals(narrow);
        }
        return load<Floats>(eights);
    }

    // Only a tile on the edge of what is visible needs its mask in the scratch.
    Visible read_mask(Scratch &to, const uint16_t *const *masks, int64_t key, int present) const {
        if (!mask) {
            return Visible::all;
        }
        if (present == tile_keys) {
            const Ints all_hidden = LW_WIDE(set1_epi16)(static_cast<short>(hidden));
            Ints not_zero{}, not_hidden{};
            for (int i = 0; i < tile_queries; i++) {
                LW_UNROLL for (int at = 0; at < tile_keys; at += 2 * lanes) {
                    not_zero |= load<Ints>(masks[i] + key + at);
                    not_hidden |= load<Ints>(masks[i] + key + at) ^ all_hidden;
                }
            }
            if (is_zero(not_zero) || is_zero(not_hidden)) {
                return is_zero(not_zero) ? Visible::all : Visible::none;
            }
        }
        for (int vector = 0; vector < tile_vectors; vector++) {
            for (int at = 0; at < present; at += lanes) {
                Ints square[lanes];
                for (int lane = 0; lane < lanes; lane++) {
                    store(&square[lane], bias_at(masks[vector * lanes + lane], key + at, present - at));
                }
                transpose(square, reinterpret_cast<Ints *>(&to.mask[at][vector]), tile_vectors);
            }
        }
        return Visible::some;
    }

    // Rows past `present` repeat the last one, up to a whole strip. The next tile's rows are fetched meanwhile.
    static void widen(Scratch &to, const char *rows, size_t stride, int size, int present) {
        for (int i = 0; i < parts(present, strip) * strip; i++) {
            const char *row = rows + least(i, present - 1) * stride;
            for (int at = 0; at < size; at += lanes) {
                __builtin_prefetch(row + tile_keys * stride + 2 * at, 0, 2);
                store(&to.widened[i][at], halves(row + 2 * at));
            }
        }
    }

    void score(Scratch &scratch, int64_t key, int present) const {
        widen(scratch, keys + key * k->nb[1], k->nb[1], key_size, present);
        for (int first = 0; first < present; first += strip) {
            Row sums[strip] = {};
            add_products(sums, scratch.queries, key_size, [&](int i, int at) { return scratch.widened[first + i][at]; });
            LW_UNROLL for (int i = 0; i < strip; i++) {
                LW_UNROLL for (int v = 0; v < tile_vectors; v++) { scratch.scores[first + i][v] = sums[i][v]; }
            }
        }
    }

    // Turns the scores into weights. What was summed before must shrink by `decay`, as the peak has risen.
    static void weigh(Scratch &scratch, Visible visible, int present, Row &peak, Row &sum, Row &decay) {
        for (int vector = 0; vector < tile_vectors; vector++) {
            Floats raised = peak[vector];
            for (int i = 0; i < present; i++) {
                Floats &score = scratch.scores[i][vector];
                if (visible == Visible::some) {
                    const Floats bias = scratch.mask[i][vector];
                    score = if_above(bias, splat(-INFINITY), score + bias, bias);
                }
                raised = larger(raised, score);
            }
            decay[vector] = exponential(peak[vector] - raised);
            peak[vector] = raised;
            Floats added{};
            for (int i = 0; i < present; i++) {
                added += scratch.scores[i][vector] = exponential(scratch.scores[i][vector] - raised);
            }
            sum[vector] = fused(sum[vector], decay[vector], added);
        }
    }

    void blend(Scratch &scratch, int64_t key, int present, const Row &decay) const {
        widen(scratch, values + key * v->nb[1], v->nb[1], value_size, present);
        for (int first = 0; first < value_size; first += strip) {
            Row sums[strip];
            LW_UNROLL for (int i = 0; i < strip; i++) {
                LW_UNROLL for (int v = 0; v < tile_vectors; v++) { sums[i][v] = scratch.results[first + i][v] * decay[v]; }
            }
            add_products(sums, scratch.scores, present, [&](int i, int key) { return scratch.widened[key][first + i]; });
            LW_UNROLL for (int i = 0; i < strip; i++) {
                LW_UNROLL for (int v = 0; v < tile_vectors; v++) { scratch.results[first + i][v] = sums[i][v]; }
            }
        }
    }
};

bool is_plain_cache(const ggml_tensor *cache) {
    return cache->type == GGML_TYPE_F16 && cache->nb[0] == sizeof(uint16_t) && cache->ne[0] % (2 * lanes) == 0 &&
           cache->ne[0] <= largest_head;
}

}  // namespace

size_t attention_work_size(const ggml_tensor *node, int threads) {
    const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
    const bool plain = node->type == GGML_TYPE_F32 && q->type == GGML_TYPE_F32 && q->nb[0] == sizeof(float) &&
                       is_plain_cache(k) && is_plain_cache(v) && k->ne[2] == v->ne[2] &&
                       (!mask || (mask->type == GGML_TYPE_F16 && mask->nb[0] == sizeof(uint16_t))) && !node->src[4] &&
                       !node->src[5] && ggml_get_op_params_f32(node, 1) == 0 && ggml_get_op_params_f32(node, 2) == 0;
    // With few queries for many threads, upstream's way of splitting the keys among them wins.
    const bool enough = 4 * ggml_nrows(q) >= threads;
    return plain && enough ? cache_line + threads * sizeof(Scratch) : 0;
}

void attention(const ggml_compute_params *params, ggml_tensor *node) {
    const ggml_tensor *q = node->src[0], *k = node->src[1];
    const int64_t groups = k->ne[2] * q->ne[3], queries = q->ne[1] * (q->ne[2] / k->ne[2]);
    if (queries < tile_queries) {
        share(params, groups * queries, [&](int64_t item) { Group(node, item / queries).single(item % queries); });
        return;
    }
    Scratch &scratch = reinterpret_cast<Scratch *>(aligned_work(params))[params->ith];
    const int64_t tiles = parts(queries, tile_queries);
    share(params, groups * tiles, [&](int64_t item) {
        // Later queries see more keys, so they go first, and the threads end together.
        const int64_t first = (tiles - 1 - item % tiles) * tile_queries;
        Group(node, item / tiles).tile(scratch, first, static_cast<int>(least(tile_queries, queries - first)));
    });
}

}  // namespace lw

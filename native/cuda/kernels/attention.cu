// Flash attention for decode, which is bound by reading the KV cache, or in a short context by latency.
//
// Formula: output[head] = sum over keys of softmax(cap(scale * q[head] . k[key]) + mask[key]) * v[key].
//
// A block has one KV head of one sequence, and up to 8 of the query heads that share it. Its warps take turns at steps of
// 16 keys, which go from VRAM straight to the tensor cores' registers. A long context is split among several blocks.
//
// Loop nest:
//   for each step with a key that is not masked                           attend
//     scores (heads x keys) = Q times K transposed
//     update the running softmax
//     sums (dimensions x heads) += V transposed times its weights
//   merge the warps, through shared memory
//   merge the blocks, through scratch memory                              merge_splits
#include <cmath>

#include "ops.h"
#include "warp.cuh"

namespace lw {
namespace {

constexpr int warps       = 8;
constexpr int threads     = warps*warp_size;
constexpr int block_heads = 8;
constexpr int max_splits  = 8*warps;  // that merge_splits reads
constexpr int step_keys   = 16;

// The attention of one head to some of the keys. The sums and their total are relative to the largest score.
template <int head_size> struct Partial {
    float sums[head_size];
    float max_score;
    float total;
};

struct Plan {
    Attention op;
    int       blocks_per_kv_head;
    int       splits;
    bool      leaves_room;  // for the next kernel to start beside this one
    void *    partials;  // as [sequence][head][split], if there are several splits
};

// One element of several partials, merged.
struct Merged {
    float sum, max_score, total;
};

LW_INLINE Merged merge(const Merged & a, const Merged & b) {
    const float max_score = fmaxf(a.max_score, b.max_score);
    const auto  weigh     = [&](const Merged & part) {
        return part.max_score == max_score ? 1.0f : expf(part.max_score - max_score);
    };
    return {weigh(a)*a.sum + weigh(b)*b.sum, max_score, weigh(a)*a.total + weigh(b)*b.total};
}

// Merges those of the next `warps` partials that come before `end`. It reads them all at once.
template <int head_size>
LW_INLINE Merged merge_partials(const Partial<head_size> * first, const Partial<head_size> * end, int dimension) {
    Merged parts[warps];
#pragma unroll
    for (int i = 0; i < warps; i++) {
        parts[i] = i < end - first ? Merged{first[i].sums[dimension], first[i].max_score, first[i].total} :
                                     Merged{0, -INFINITY, 0};
    }
#pragma unroll
    for (int step = 1; step < warps; step *= 2) {
#pragma unroll
        for (int i = 0; i < warps; i += 2*step) {
            parts[i] = merge(parts[i], parts[i + step]);
        }
    }
    return parts[0];
}

// A sink is one more score, without a value.
LW_INLINE void store_output(const Attention & op, int sequence, int head, int dimension, const Merged & merged) {
    const float total = merged.total + (op.sinks ? expf(op.sinks[head] - merged.max_score) : 0.0f);
    op.output[(size_t(sequence)*op.heads + head)*op.head_size + dimension] = merged.total > 0 ? merged.sum/total : 0.0f;
}

// What a lane knows of key `lane % 16` of a step.
struct Key {
    float mask;
    int   row;
};

LW_INLINE Key read_key(const Attention & op, int sequence, int step) {
    const int key = step*step_keys + get_lane() % step_keys;
    if (key >= op.keys) {
        return {-INFINITY, 0};
    }
    return {unpack_f16(op.mask[sequence*op.mask_stride + key]), op.rows ? op.rows[sequence*op.rows_stride + key] : key};
}

LW_INLINE uint32_t get_word(const uint4 & vector, int word) {
    return word == 0 ? vector.x : word == 1 ? vector.y : word == 2 ? vector.z : vector.w;
}

// A warp's running attention. With g = lane/4 and t = lane%4, a lane has
//   of Q and the softmax   head g
//   of the scores          keys 2t, 2t + 1, 2t + 8 and 2t + 9
//   of the sums            heads 2t and 2t + 1, at 8 dimensions from 8g in every 64
template <int head_size> class WarpAttention {
  public:
    static constexpr int k_vectors = head_size/32;  // of 16 bytes, that a lane reads from one key
    static constexpr int v_vectors = head_size/64;
    static constexpr int q_bytes   = 2*k_vectors*warp_size*sizeof(uint2);

    // `head` is null for a lane without one. The registers are needed for K and V, so Q waits in the warp's `q_memory`.
    LW_INLINE WarpAttention(const float * head, uint8_t * q_memory) : q(reinterpret_cast<uint2 *>(q_memory) + get_lane()) {
#pragma unroll
        for (int i = 0; i < 2*k_vectors; i++) {
            const float4 values = head ? load<float4>(head + i/2*32 + get_lane() % 4*8 + i % 2*4) : float4{};
            q[i*warp_size] = {pack_f16(values.x, values.y), pack_f16(values.z, values.w)};
        }
    }

    LW_INLINE void attend_to_step(const Attention & op, const uint8_t * k_head, const uint8_t * v_head, Key key) {
        const uint32_t visible = ballot(key.mask != -INFINITY);
        if (visible == 0) {
            return;
        }
        // A masked key may have no row, or one full of NaNs, so it borrows that of a visible key.
        const int spare_row = shuffle(key.row, find_first_bit(visible));
        const int row       = key.mask == -INFINITY ? spare_row : key.row;

        uint4 k[2][k_vectors], v[4][v_vectors];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const uint8_t * source = k_head + shuffle(row, 8*half + get_lane()/4)*op.k.row_stride + get_lane() % 4*16;
#pragma unroll
            for (int i = 0; i < k_vectors; i++) {
                k[half][i] = load<uint4>(source + 64*i);
            }
        }
#pragma unroll
        for (int own = 0; own < 4; own++) {
            const uint8_t * source = v_head + shuffle(row, locate_own_key(own))*op.v.row_stride + get_lane()/4*16;
#pragma unroll
            for (int i = 0; i < v_vectors; i++) {
                v[own][i] = load<uint4>(source + 128*i);
            }
        }
        add_values(v, update_softmax(op, k, key.mask));
    }

    // `partials` is this warp's for the first head, and those of the next heads are `stride` apart.
    LW_INLINE void write_partials(Partial<head_size> * partials, int stride) const {
        const float head_total = sum_lanes<4>(total);
        if (get_lane() % 4 == 0) {
            partials[get_lane()/4*stride].max_score = max_score;
            partials[get_lane()/4*stride].total     = head_total;
        }
        float * even_head = partials[get_lane() % 4*2*stride].sums;
        float * odd_head  = partials[(get_lane() % 4*2 + 1)*stride].sums;
#pragma unroll
        for (int i = 0; i < 4*v_vectors; i++) {
            const int dimension = i/4*64 + get_lane()/4*8 + i % 4*2;
            store(even_head + dimension, float2{sums[i].x, sums[i].z});
            store(odd_head + dimension, float2{sums[i].y, sums[i].w});
        }
    }

  private:
    static LW_INLINE int locate_own_key(int own) { return own/2*8 + get_lane() % 4*2 + own % 2; }

    // Rescales the sums to the new largest score, and returns the weights of this lane's keys.
    LW_INLINE uint2 update_softmax(const Attention & op, const uint4 (&k)[2][k_vectors], float mask) {
        float4 products[2] = {};
#pragma unroll
        for (int i = 0; i < 2*k_vectors; i++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const uint4 & vector = k[half][i/2];
                mma_f16(products[half], q[i*warp_size], {}, {get_word(vector, i % 2*2), get_word(vector, i % 2*2 + 1)});
            }
        }
        float scores[4] = {products[0].x, products[0].y, products[1].x, products[1].y};
        float new_max   = max_score;
#pragma unroll
        for (int own = 0; own < 4; own++) {
            scores[own] *= op.scale;
            if (op.soft_cap != 0) {
                scores[own] = op.soft_cap*(1 - 2/(1 + expf(2*scores[own]/op.soft_cap)));  // fast math's tanh is too coarse
            }
            scores[own] += shuffle(mask, locate_own_key(own));
            new_max = fmaxf(new_max, scores[own]);
        }
        new_max = fmaxf(new_max, shuffle_xor(new_max, 1));
        new_max = fmaxf(new_max, shuffle_xor(new_max, 2));

        const float shrink = expf(max_score - new_max);
        max_score = new_max;
        total *= shrink;
#pragma unroll
        for (float & score : scores) {
            score = expf(score - new_max);
            total += score;
        }
        const float even = shuffle(shrink, get_lane() % 4*8), odd = shuffle(shrink, get_lane() % 4*8 + 4);
#pragma unroll
        for (float4 & sum : sums) {
            sum = {sum.x*even, sum.y*odd, sum.z*even, sum.w*odd};
        }
        return {pack_f16(scores[0], scores[1]), pack_f16(scores[2], scores[3])};
    }

    // A word of V has two dimensions of one key, and the tensor cores want two keys of one dimension.
    LW_INLINE void add_values(const uint4 (&v)[4][v_vectors], uint2 weights) {
#pragma unroll
        for (int i = 0; i < 4*v_vectors; i++) {
            const auto transpose = [&](uint32_t selector) {
                return uint2{permute_bytes(get_word(v[0][i/4], i % 4), get_word(v[1][i/4], i % 4), selector),
                             permute_bytes(get_word(v[2][i/4], i % 4), get_word(v[3][i/4], i % 4), selector)};
            };
            mma_f16(sums[i], transpose(0x5410), transpose(0x7632), weights);
        }
    }

    uint2 * q;
    float4  sums[4*v_vectors] = {};
    float   max_score         = -INFINITY;
    float   total             = 0;
};

// The first keys are on their way while the previous kernels run.
template <int head_size>
LW_INLINE void prefetch_step(const Attention & op, const uint8_t * k_head, const uint8_t * v_head, int step) {
    const int key = step*step_keys + get_lane() % step_keys;
    if (op.rows || key >= op.keys) {
        return;
    }
    const uint8_t * row = get_lane() < step_keys ? k_head + key*op.k.row_stride : v_head + key*op.v.row_stride;
#pragma unroll
    for (int offset = 0; offset < 2*head_size; offset += 128) {
        prefetch_line_to_l2(row + offset);
    }
}

template <int head_size> __global__ void __launch_bounds__(threads, 2) attend(LW_ARGUMENT Plan plan) {
    const Attention & op = plan.op;
    const int sequence     = blockIdx.y/plan.splits;
    const int split        = blockIdx.y % plan.splits;
    const int kv_head      = blockIdx.x/plan.blocks_per_kv_head;
    const int shared_heads = op.heads/op.kv_heads;
    const int first_head   = kv_head*shared_heads + blockIdx.x % plan.blocks_per_kv_head*block_heads;
    const int heads        = take_min(block_heads, (kv_head + 1)*shared_heads - first_head);
    const int warp         = get_warp();
    const int first_step   = split*warps + warp;
    const int step_stride  = plan.splits*warps;
    const uint8_t * k_head = op.k.values + sequence*op.k.sequence_stride + kv_head*op.k.head_stride;
    const uint8_t * v_head = op.v.values + sequence*op.v.sequence_stride + kv_head*op.v.head_stride;

    prefetch_step<head_size>(op, k_head, v_head, first_step);
    prefetch_step<head_size>(op, k_head, v_head, first_step + step_stride);
    if (plan.leaves_room) {
        start_next_kernel();
    }
    wait_for_previous_kernel();

    constexpr int q_bytes = WarpAttention<head_size>::q_bytes;
    Key           key = read_key(op, sequence, first_step);
    const float * q   = op.q + sequence*op.q_sequence_stride + (first_head + get_lane()/4)*op.q_head_stride;
    WarpAttention<head_size> attention(get_lane()/4 < heads ? q : nullptr, get_shared_memory() + warp*q_bytes);
    for (int step = first_step; step*step_keys < op.keys; step += step_stride) {
        const Key next_key = read_key(op, sequence, step + step_stride);
        sync_warp();  // keeps the compiler from moving Q back to registers
        attention.attend_to_step(op, k_head, v_head, key);
        key = next_key;
    }

    start_next_kernel();
    auto * warp_partials = reinterpret_cast<Partial<head_size> *>(get_shared_memory() + warps*q_bytes);  // as [head][warp]
    attention.write_partials(warp_partials + warp, warps + 1);
    sync_block();
    for (int index = threadIdx.x; index < heads*head_size; index += threads) {
        const int    head = first_head + index/head_size, dimension = index % head_size;
        const auto * first  = warp_partials + index/head_size*(warps + 1);
        const Merged merged = merge_partials(first, first + warps, dimension);
        if (plan.splits == 1) {
            store_output(op, sequence, head, dimension, merged);
            continue;
        }
        auto & partial = static_cast<Partial<head_size> *>(plan.partials)[(sequence*op.heads + head)*plan.splits + split];
        partial.sums[dimension] = merged.sum;
        if (dimension == 0) {
            partial.max_score = merged.max_score;
            partial.total     = merged.total;
        }
    }
}

// A warp has four dimensions of one head, and eight of its lanes share the splits of each.
template <int head_size> __global__ void __launch_bounds__(threads) merge_splits(LW_ARGUMENT Plan plan) {
    const int head = blockIdx.x/(head_size/32), sequence = blockIdx.y;
    const int dimension = blockIdx.x % (head_size/32)*32 + threadIdx.x/warp_size*4 + get_lane() % 4;
    start_next_kernel();
    wait_for_previous_kernel();
    const auto * partials = static_cast<const Partial<head_size> *>(plan.partials) + (sequence*plan.op.heads + head)*plan.splits;
    const int    first    = take_min(get_lane()/4*warps, plan.splits);
    Merged       merged   = merge_partials(partials + first, partials + plan.splits, dimension);
#pragma unroll
    for (int mask = 4; mask < warp_size; mask *= 2) {
        const Merged other{shuffle_xor(merged.sum, mask), shuffle_xor(merged.max_score, mask), shuffle_xor(merged.total, mask)};
        merged = merge(merged, other);
    }
    if (get_lane() < 4) {
        store_output(plan.op, sequence, head, dimension, merged);
    }
}

template <int head_size> bool launch_attention(Gpu & gpu, const Attention & op) {
    constexpr int max_unsplit_keys = 2*warps*step_keys;  // up to here, a second launch costs more than it saves
    constexpr int min_split_keys   = warps*step_keys;

    Plan plan{op, divide_up(op.heads/op.kv_heads, block_heads), 1, true, nullptr};
    const int head_blocks = op.kv_heads*plan.blocks_per_kv_head;
    if (op.keys > max_unsplit_keys) {
        const int splits_that_fit = take_min(2*gpu.sms/(head_blocks*op.sequences), max_splits);
        plan.splits = take_max(1, take_min(op.keys/min_split_keys, splits_that_fit));
    }
    plan.leaves_room = head_blocks*op.sequences*plan.splits <= gpu.sms/4;
    if (plan.splits > 1) {
        plan.partials = gpu.borrow_scratch(sizeof(Partial<head_size>)*op.sequences*op.heads*plan.splits);
        if (!plan.partials) {
            return false;
        }
    }
    // One more partial for each head puts the heads in different banks.
    const size_t shared_bytes = warps*WarpAttention<head_size>::q_bytes + sizeof(Partial<head_size>)*block_heads*(warps + 1);
    launch(gpu, attend<head_size>, {head_blocks, op.sequences*plan.splits, threads, shared_bytes}, plan);
    if (plan.splits > 1) {
        launch(gpu, merge_splits<head_size>, {op.heads*head_size/32, op.sequences, threads, 0}, plan);
    }
    return true;
}

}  // namespace

bool run_attention(Gpu & gpu, const Attention & op) {
    return op.head_size == 64 ? launch_attention<64>(gpu, op) : launch_attention<128>(gpu, op);
}

}  // namespace lw

// The fused ops, free of ggml's types. Activations are contiguous F32, unless a stride says otherwise.
#pragma once

#include <cstdint>

#include "gpu.h"

namespace lw {

// The largest batch that counts as decode.
constexpr int max_decode_tokens = 8;

enum class WeightType { q4_0, q8_0, q4_K, q5_K, q6_K, mxfp4 };

// x/sqrt(mean(x^2) + epsilon)*weights
struct RmsNorm {
    const float * weights;  // null for no norm
    float         epsilon;
};

// A bias or a residual.
struct Addend {
    const float * values;  // null for none
    int           stride;  // from one token to the next, or from one expert to the next; 0 if all share it
};

// One weight matrix, or one for each expert, in GGUF's layout.
struct Matrix {
    WeightType      type;
    const uint8_t * weights;  // aligned to 16 bytes
    int             rows;     // at least 16
    Addend          addends[2];  // experts have only the first
    float *         output;
};

enum class Activation { none, swiglu, geglu, swiglu_oai };

// A gated linear unit (GLU): activation(matrices[0]'s result) times matrices[1]'s, written to the output of the first.
struct Glu {
    Activation activation;
    float      alpha, limit;  // of swiglu_oai
};

// Each token has `slots` experts, and gets a result from each. An id of -1 gives zeros.
struct Routing {
    const int32_t * ids;  // null for a dense layer
    int             token_stride;
    int             slots;
    int             experts;
    bool            has_input_per_slot;  // otherwise the slots of a token share one input
};

// The experts' weights that the next kernel will read.
struct Prefetch {
    const uint8_t * start;
    uint32_t        bytes;  // of each; 0 for none
    size_t          expert_stride;
};

// Up to three matmuls of the same input. Experts have one matrix, or the two of a GLU.
struct Matmul {
    static constexpr int max_matrices = 3;
    static constexpr int max_experts  = 1023;
    static constexpr int k_multiple   = 64;

    int           k;
    int           tokens;
    const float * input;  // aligned to 16 bytes, as are the norm's weights
    RmsNorm       norm;
    Routing       routing;
    Matrix        matrices[max_matrices];
    int           matrix_count;
    Glu           glu;
    bool          has_constant_weights;  // no kernel writes them
    Prefetch      prefetch;
};

// These return false, having done nothing, if the GPU has too little memory or shared memory.
bool run_gemv(Gpu & gpu, const Matmul & op);          // for decode
bool run_grouped_gemm(Gpu & gpu, const Matmul & op);  // for experts in prefill, without a norm

// Q, K or V, as [token][head][head size].
struct Heads {
    const float * values;
    int           count;
    int           token_stride;
    RmsNorm       norm;  // over each head
};

// Where each token's heads go in an F16 KV cache.
struct CacheRows {
    uint16_t *      cache;
    size_t          row_stride;
    const int64_t * rows;
};

// Rotary position embedding (RoPE), with YaRN.
struct Rotation {
    const int32_t * positions;
    const float *   frequency_divisors;  // may be null
    int             dimensions;          // the rest of a head is not rotated
    bool            is_neox;             // pairs the two halves, instead of neighbours
    float           frequency_ratio;     // from one pair to the next
    float           interpolation;
    float           extrapolation;
    float           ramp_start, ramp_end;  // the pairs over which the extrapolation fades out
    float           magnitude;
};

// Normalizes and rotates Q and K, and stores K and V in the KV cache.
struct RopeAndStore {
    static constexpr int max_head_size = 256;
    static constexpr int max_tokens    = 65535;

    int       tokens;
    int       head_size;  // even
    Heads     q, k, v;
    Rotation  rotation;
    float *   q_output;  // may be Q itself, if that is contiguous
    CacheRows k_cache, v_cache;
};

void run_rope_and_store(Gpu & gpu, const RopeAndStore & op);

// K or V in F16. The strides are in bytes, and multiples of 16.
struct CacheView {
    const uint8_t * values;
    size_t          row_stride, head_stride, sequence_stride;
};

// Flash attention for one token of each sequence.
struct Attention {
    int              head_size;  // 64 or 128
    int              heads, kv_heads;
    int              sequences;
    int              keys;
    const float *    q;  // aligned to 16 bytes
    size_t           q_head_stride, q_sequence_stride;
    CacheView        k, v;
    const uint16_t * mask;  // F16, added to the scores
    size_t           mask_stride;
    const int32_t *  rows;  // each key's row in the cache; null if the keys are in order
    size_t           rows_stride;
    const float *    sinks;  // may be null
    float            scale;
    float            soft_cap;  // 0 for none
    float *          output;
};

bool run_attention(Gpu & gpu, const Attention & op);

}  // namespace lw

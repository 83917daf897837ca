// Readers for the rows of a KV cache, which convert two vectors of values to F32 at a time.
//
// Formula: in Q8_0, value = scale * quant. In Q4_0, value = scale * (quant - 8).
//
// Layout: ggml's own. In Q8_0 and Q4_0, 32 values share an F16 scale. Q4_0 has the first 16 in the low nibbles of
// 16 bytes, and the others in the high nibbles.
#pragma once

#define GGML_COMMON_DECL_CPP
#include "ggml-common.h"
#include "ggml.h"
#include "simd.h"

namespace lw {
namespace {

constexpr int kv_step = 2 * lanes;

struct KvValues {
    Floats vectors[2];
};

LW_INLINE Floats splat_scale(ggml_half scale) {
#ifdef __AVX512BW__
    return _mm512_cvtph_ps(_mm256_set1_epi16(static_cast<short>(scale)));
#else
    return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<short>(scale)));
#endif
}

// One byte for each lane.
LW_INLINE __m128i load_lane_bytes(const void *bytes) {
    return lanes == 16 ? load<__m128i>(bytes) : _mm_cvtsi64_si128(load<int64_t>(bytes));
}

// In each reader, `dim` is a multiple of kv_step, and `locate` gives the offset of the bytes that hold it.
struct KvF16 {
    static LW_INLINE size_t locate(size_t dim) { return 2 * dim; }

    static LW_INLINE KvValues load_values(const char *row, size_t dim) {
        return {{load_f16(row + 2 * dim), load_f16(row + 2 * (dim + lanes))}};
    }
};

struct KvQ8_0 {
    static LW_INLINE size_t locate(size_t dim) { return dim / 32 * sizeof(block_q8_0); }

    static LW_INLINE KvValues load_values(const char *row, size_t dim) {
        const block_q8_0 &block = reinterpret_cast<const block_q8_0 *>(row)[dim / 32];
        const Floats scale = splat_scale(block.d);
        const auto load_vector = [&](int i) {
            return to_floats(LW_MM(cvtepi8_epi32)(load_lane_bytes(block.qs + dim % 32 + i * lanes))) * scale;
        };
        return {{load_vector(0), load_vector(1)}};
    }
};

struct KvQ4_0 {
    static LW_INLINE size_t locate(size_t dim) { return dim / 32 * sizeof(block_q4_0); }

    static LW_INLINE KvValues load_values(const char *row, size_t dim) {
        const block_q4_0 &block = reinterpret_cast<const block_q4_0 *>(row)[dim / 32];
        const Floats scale = splat_scale(block.d);
        const auto load_vector = [&](int i) {
            const unsigned first = (kv_step == 32 ? 0 : dim % 32) + i * lanes;
            const Ints bytes = LW_MM(cvtepu8_epi32)(load_lane_bytes(block.qs + first % 16));
            const Ints shifted = LW_MM(srli_epi32)(bytes, first / 16 * 4);
            if constexpr (lanes == 16) {  // the permutation reads only the low four bits
                return permute(to_floats(make_lanes([](int quant) { return quant - 8; })) * scale, shifted);
            }
            return (to_floats(shifted & LW_MM(set1_epi32)(0x0f)) - 8) * scale;
        };
        return {{load_vector(0), load_vector(1)}};
    }
};

// Calls `body` with the reader of this type. False if there is none.
template <typename Body> bool dispatch_kv_type(ggml_type type, Body &&body) {
    switch (type) {
    case GGML_TYPE_F16: body(KvF16{}); return true;
    case GGML_TYPE_Q8_0: body(KvQ8_0{}); return true;
    case GGML_TYPE_Q4_0: body(KvQ4_0{}); return true;
    default: return false;
    }
}

}  // namespace
}  // namespace lw

// Readers for the rows of a KV cache.
//
// Formula: in Q8_0, value = scale * quant. In Q4_0, value = scale * (quant - 8).
//
// Layout: ggml's own. In Q8_0 and Q4_0, 32 values share an F16 scale. Q4_0 has the first 16 in the low nibbles of
// 16 bytes, and the others in the high nibbles.
//
// In each reader, `dim` is a multiple of kv_step:
//   locate(dim)                       the offset in a row of the bytes that hold that dimension
//   load_unscaled(row, dim)           kv_step values as F32, without their scale
// A quantized one also has
//   load_scales(block, offsets)       in lane i, the scale of the block at block + offsets[i]
//   load_transposed(block, offsets)   the quants of the same blocks, as its Format in quants.h counts them
#pragma once

#include "ggml.h"
#include "quants.h"

namespace lw {
namespace {

constexpr int kv_step = 2 * lanes;

struct KvValues {
    Floats vectors[2];
};

// Lane i of vector j has quants 4j to 4j + 3 of the block in row i.
struct TransposedBlock {
    Ints quants[block_size / 4];
};

// One byte for each lane.
LW_INLINE __m128i load_lane_bytes(const void *bytes) {
    return lanes == 16 ? load<__m128i>(bytes) : _mm_cvtsi64_si128(load<int64_t>(bytes));
}

struct KvF16 {
    static constexpr bool is_quantized = false;

    static LW_INLINE size_t locate(size_t dim) { return 2 * dim; }

    static LW_INLINE KvValues load_unscaled(const char *row, size_t dim) {
        return {{load_f16(row + locate(dim)), load_f16(row + locate(dim + lanes))}};
    }
};

template <typename QuantFormat> struct KvBlocks {
    using Format = QuantFormat;
    using Block = typename Format::Block;
    static constexpr bool is_quantized = true;

    static LW_INLINE size_t locate(size_t dim) { return dim / block_size * sizeof(Block); }
    static LW_INLINE size_t locate_quants(size_t dim) { return locate(dim) + offsetof(Block, qs); }

    static LW_INLINE Floats load_scales(const char *block, const size_t *offsets) {
        return gather_f16([&](int i) { return load<ggml_half>(block + offsets[i]); });
    }
};

struct KvQ8_0 : KvBlocks<Q8_0> {
    static LW_INLINE KvValues load_unscaled(const char *row, size_t dim) {
        const char *quants = row + locate_quants(dim) + (kv_step == block_size ? 0 : dim % block_size);
        const auto load_vector = [&](int i) { return to_floats(LW_MM(cvtepi8_epi32)(load_lane_bytes(quants + i * lanes))); };
        return {{load_vector(0), load_vector(1)}};
    }

    static LW_INLINE TransposedBlock load_transposed(const char *block, const size_t *offsets) {
        Ints rows[8];  // 32 bytes a load, since loads bound the kernel
        LW_UNROLL for (int i = 0; i < 8; i++) {
            const size_t *own = offsets + i / 4 * (lanes / 2) + i % 4;
            rows[i] = gather_blocks(0, [&](int half) { return load<__m256i>(block + locate_quants(0) + own[4 * half]); });
        }
        transpose_segments(rows, rows);
        transpose_segments(rows + 4, rows + 4);
        TransposedBlock result;
        LW_UNROLL for (int i = 0; i < 4; i++) {
            result.quants[i] = even_segments(rows[i], rows[i + 4]) ^ splat_byte(Format::zero_point);
            result.quants[i + 4] = odd_segments(rows[i], rows[i + 4]) ^ splat_byte(Format::zero_point);
        }
        return result;
    }
};

struct KvQ4_0 : KvBlocks<Q4_0> {
    static LW_INLINE KvValues load_unscaled(const char *row, size_t dim) {
        const auto load_vector = [&](int i) {
            const unsigned first = (kv_step == block_size ? 0 : dim % block_size) + i * lanes;
            const Ints bytes = LW_MM(cvtepu8_epi32)(load_lane_bytes(row + locate_quants(dim) + first % 16));
            const Ints shifted = LW_MM(srli_epi32)(bytes, first / 16 * 4);
            if constexpr (lanes == 16) {  // the permutation reads only the low four bits
                return permute(to_floats(make_lanes([](int quant) { return quant - 8; })), shifted);
            }
            return to_floats(shifted & LW_MM(set1_epi32)(0x0f)) - 8;
        };
        return {{load_vector(0), load_vector(1)}};
    }

    static LW_INLINE TransposedBlock load_transposed(const char *block, const size_t *offsets) {
        Ints rows[4];
        LW_UNROLL for (int i = 0; i < 4; i++) {
            rows[i] = gather_segments([&](int segment) { return block + locate_quants(0) + offsets[4 * segment + i]; });
        }
        transpose_segments(rows, rows);
        TransposedBlock result;
        LW_UNROLL for (int i = 0; i < 4; i++) {
            result.quants[i] = rows[i] & splat_byte(0x0f);
            result.quants[i + 4] = LW_MM(srli_epi32)(rows[i], 4) & splat_byte(0x0f);
        }
        return result;
    }
};

// kv_step values as F32.
template <typename Reader> LW_INLINE KvValues load_kv_values(Reader, const char *row, size_t dim) {
    const KvValues unscaled = Reader::load_unscaled(row, dim);
    if constexpr (Reader::is_quantized) {
        const Floats scale = splat_f16(load<ggml_half>(row + Reader::locate(dim)));
        return {{unscaled.vectors[0] * scale, unscaled.vectors[1] * scale}};
    }
    return unscaled;
}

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

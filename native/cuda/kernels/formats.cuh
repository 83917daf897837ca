// GGUF's quantized blocks, dequantized in registers to BF16 for the tensor cores.
//
// A row of weights is cut into units of 256, and a unit into 16 runs of 16. Four lanes share a unit. An MMA does not care
// in which order it gets k, so each lane takes the four runs that are cheapest to read together: its quarter.
//
// Each format is a struct that holds one quarter, with
//   unit_bytes                 the size of a unit
//   locate_run(quarter, run)   which of the unit's runs that is
//   a constructor              reads the quarter of the unit at `offset` in shared memory
//   dequantize(run, word)      weights 4*word to 4*word + 3 of the run, as two pairs
//
// A byte below 128 becomes the BF16 number 128 + byte when 0x43 is put above it. Subtracting the offset is then exact.
#pragma once

#include "ops.h"
#include "warp.cuh"

namespace lw {

constexpr int unit_weights = 256;

constexpr uint32_t bf16_ones        = 0x3F803F80;
constexpr uint32_t bf16_minus_ones  = 0xBF80BF80;
constexpr uint32_t bf16_minus_zeros = 0x80008000;

LW_INLINE uint32_t repeat_bf16(float value) { return pack_bf16(value, value); }

LW_INLINE uint2 spread_bytes(uint32_t bytes, uint32_t upper_bytes) {
    return {permute_bytes(bytes, upper_bytes, 0x4140), permute_bytes(bytes, upper_bytes, 0x4342)};
}

// (byte - offset)*scale + bias for each of four bytes.
template <int offset> LW_INLINE uint2 scale_bytes(uint32_t bytes, uint32_t scale, uint32_t bias = bf16_minus_zeros) {
    constexpr uint32_t minus_offsets = (0xC300 + offset)*0x10001u;
    const uint2 raised = spread_bytes(bytes, 0x43434343);
    return {fma_bf16(fma_bf16(raised.x, bf16_ones, minus_offsets), scale, bias),
            fma_bf16(fma_bf16(raised.y, bf16_ones, minus_offsets), scale, bias)};
}

LW_INLINE uint32_t take_nibbles(uint32_t bytes, bool high) { return (high ? bytes >> 4 : bytes) & 0x0F0F0F0F; }

// `offset` is a multiple of 16.
LW_INLINE void read_aligned_run(const uint8_t * shared, int offset, uint32_t * words) {
    const uint4 run = load<uint4>(shared + offset);
    words[0] = run.x;
    words[1] = run.y;
    words[2] = run.z;
    words[3] = run.w;
}

// 16 bytes at any offset. It reads no word that holds none of them.
LW_INLINE void read_unaligned_run(const uint8_t * shared, int offset, uint32_t * words) {
    uint32_t around[5];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        around[i] = load<uint32_t>(shared + (offset & ~3) + 4*i);
    }
    around[4] = load<uint32_t>(shared + ((offset + 15) & ~3));
#pragma unroll
    for (int i = 0; i < 4; i++) {
        words[i] = funnel_shift_right(around[i], around[i + 1], 8*(offset & 3));
    }
}

struct ConsecutiveRuns {
    static LW_INLINE int locate_run(int quarter, int run) { return 4*quarter + run; }
};

// Two blocks, each an F16 scale and `block_words` words of quants. Together they are aligned to 4 bytes.
template <int block_words> struct TwoScaledBlocks : ConsecutiveRuns {
    static constexpr int quarter_bytes = 2*(2 + 4*block_words);
    static constexpr int unit_bytes    = 4*quarter_bytes;

    uint32_t quants[2][block_words];
    uint32_t scales[2];

    LW_INLINE TwoScaledBlocks(const uint8_t * shared, int offset, int quarter) {
        uint32_t words[2*block_words + 1];
#pragma unroll
        for (int i = 0; i < 2*block_words + 1; i++) {
            words[i] = load<uint32_t>(shared + offset + quarter*quarter_bytes + 4*i);
        }
#pragma unroll
        for (int i = 0; i < block_words; i++) {
            quants[0][i] = permute_bytes(words[i], words[i + 1], 0x5432);
            quants[1][i] = words[block_words + 1 + i];
        }
        scales[0] = repeat_bf16(unpack_f16(words[0]));
        scales[1] = repeat_bf16(unpack_f16(words[block_words] >> 16));
    }
};

struct Q4_0 : TwoScaledBlocks<4> {
    using TwoScaledBlocks::TwoScaledBlocks;

    LW_INLINE uint2 dequantize(int run, int word) const {
        return scale_bytes<8>(take_nibbles(quants[run/2][word], run % 2), scales[run/2]);
    }
};

struct Q8_0 : TwoScaledBlocks<8> {
    using TwoScaledBlocks::TwoScaledBlocks;

    // A signed byte is (128 + its low seven bits) - (128 + its sign bit's 128), and BF16 holds both exactly.
    static LW_INLINE uint32_t scale_signed(uint32_t raised, uint32_t scale) {
        const uint32_t quant = fma_bf16(raised & 0xFF80FF80, bf16_minus_ones, raised & 0xFF7FFF7F);
        return fma_bf16(quant, scale, bf16_minus_zeros);
    }

    LW_INLINE uint2 dequantize(int run, int word) const {
        const uint2 raised = spread_bytes(quants[run/2][run % 2*4 + word], 0x43434343);
        return {scale_signed(raised.x, scales[run/2]), scale_signed(raised.y, scales[run/2])};
    }
};

// What Q4_K and Q5_K share: 16 bytes with a 6-bit scale and min for each 32 weights, and the low nibbles at the end.
// The quants are centred before they are scaled, so that rounding the scale and the min to BF16 costs less.
template <int block_bytes, int centre> struct ScalesAndMins : ConsecutiveRuns {
    static constexpr int unit_bytes = block_bytes;

    uint32_t nibbles[8];
    uint32_t scales[2], biases[2];

    LW_INLINE ScalesAndMins(const uint8_t * shared, int offset, int quarter) {
        read_aligned_run(shared, offset + block_bytes - 128 + 32*quarter, nibbles);
        read_aligned_run(shared, offset + block_bytes - 112 + 32*quarter, nibbles + 4);

        const uint4 header = load<uint4>(shared + offset);
        const auto  unpack_six_bits = [&](uint32_t early, uint32_t late_nibbles) {
            const uint32_t four = quarter < 2 ? early & 0x3F3F3F3F : late_nibbles | (early >> 2 & 0x30303030);
            return four >> (quarter % 2*16);
        };
        const uint32_t scale_quants = unpack_six_bits(header.y, take_nibbles(header.w, false));
        const uint32_t min_quants   = unpack_six_bits(header.z, take_nibbles(header.w, true));
#pragma unroll
        for (int group = 0; group < 2; group++) {
            const float scale   = unpack_f16(header.x)*uint8_t(scale_quants >> 8*group);
            const float minimum = unpack_f16(header.x >> 16)*uint8_t(min_quants >> 8*group);
            scales[group] = repeat_bf16(scale);
            biases[group] = repeat_bf16(centre*scale - minimum);
        }
    }

    LW_INLINE uint2 dequantize_with(uint32_t high_bits, int run, int word) const {
        const uint32_t quants = take_nibbles(nibbles[run % 2*4 + word], run/2) | high_bits;
        return scale_bytes<centre>(quants, scales[run/2], biases[run/2]);
    }
};

struct Q4_K : ScalesAndMins<144, 8> {
    using ScalesAndMins::ScalesAndMins;

    LW_INLINE uint2 dequantize(int run, int word) const { return dequantize_with(0, run, word); }
};

struct Q5_K : ScalesAndMins<176, 16> {
    uint32_t fifth_bits[8];

    LW_INLINE Q5_K(const uint8_t * shared, int offset, int quarter) : ScalesAndMins(shared, offset, quarter) {
        read_aligned_run(shared, offset + 16, fifth_bits);
        read_aligned_run(shared, offset + 32, fifth_bits + 4);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            fifth_bits[i] >>= 2*quarter;
        }
    }

    LW_INLINE uint2 dequantize(int run, int word) const {
        return dequantize_with(fifth_bits[run % 2*4 + word] << (4 - run/2) & 0x10101010, run, word);
    }
};

// 128 bytes of low nibbles, 64 of high bits, a signed scale for each run, and an F16 scale. Blocks are aligned to 2 bytes.
struct Q6_K {
    static constexpr int unit_bytes = 210;

    uint32_t nibbles[8];
    uint32_t high_bits[4];
    uint32_t scales[4];

    static LW_INLINE int locate_run(int quarter, int run) { return quarter/2*8 + 2*run + quarter % 2; }

    LW_INLINE Q6_K(const uint8_t * shared, int offset, int quarter) {
        const int half   = quarter/2;
        const int column = offset + quarter % 2*16;
        read_unaligned_run(shared, column + 64*half, nibbles);
        read_unaligned_run(shared, column + 64*half + 32, nibbles + 4);
        read_unaligned_run(shared, column + 128 + 32*half, high_bits);
        const float scale = unpack_f16(load<uint16_t>(shared + offset + 208));
#pragma unroll
        for (int run = 0; run < 4; run++) {
            scales[run] = repeat_bf16(scale*load<int8_t>(shared + offset + 192 + locate_run(quarter, run)));
        }
    }

    LW_INLINE uint2 dequantize(int run, int word) const {
        const uint32_t high = (run < 3 ? high_bits[word] << (4 - 2*run) : high_bits[word] >> 2) & 0x30303030;
        return scale_bytes<32>(take_nibbles(nibbles[run % 2*4 + word], run/2) | high, scales[run]);
    }
};

// Blocks of 17 bytes: a power of two, and 32 floats of 4 bits (E2M1).
struct MXFP4 : ConsecutiveRuns {
    static constexpr int unit_bytes = 136;

    uint32_t nibbles[2][4];
    uint32_t scales[2];

    LW_INLINE MXFP4(const uint8_t * shared, int offset, int quarter) {
#pragma unroll
        for (int block = 0; block < 2; block++) {
            const int start = offset + 17*(2*quarter + block);
            scales[block] = shared[start]*0x00800080u;
            read_unaligned_run(shared, start + 1, nibbles[block]);
        }
    }

    // The product copies a nibble to BF16's sign, and to the end of its exponent. That gives the value times 2^-126.
    static LW_INLINE uint32_t scale_floats(uint32_t two_nibbles, uint32_t scale) {
        constexpr uint32_t two_to_the_126 = 0x7E807E80;
        const uint32_t value = fma_bf16(two_nibbles*0x1040 & 0x81C081C0, two_to_the_126, bf16_minus_zeros);
        return fma_bf16(value, scale, bf16_minus_zeros);
    }

    LW_INLINE uint2 dequantize(int run, int word) const {
        const uint2 spread = spread_bytes(take_nibbles(nibbles[run/2][word], run % 2), 0);
        return {scale_floats(spread.x, scales[run/2]), scale_floats(spread.y, scales[run/2])};
    }
};

template <typename T> struct Tag {
    using Format = T;
};

// Calls `use` with the Tag of the type's format. It is a macro, since nvcc lets no template call both host and device code.
#define LW_WITH_FORMAT(type, use)                                  \
    switch (type) {                                                \
        case WeightType::q4_0:  use(Tag<Q4_0>{});  break;          \
        case WeightType::q8_0:  use(Tag<Q8_0>{});  break;          \
        case WeightType::q4_K:  use(Tag<Q4_K>{});  break;          \
        case WeightType::q5_K:  use(Tag<Q5_K>{});  break;          \
        case WeightType::q6_K:  use(Tag<Q6_K>{});  break;          \
        case WeightType::mxfp4: use(Tag<MXFP4>{}); break;          \
    }

}  // namespace lw

// GGUF's quantized blocks, unpacked in registers to one byte for each weight: weight = scale*quant - min.
//
// A row of weights is cut into units of 256, and a unit into 16 runs of 16. Four lanes share a unit. An MMA does not care
// in which order it gets k, so each lane takes the four runs that are cheapest to read together: its quarter.
//
// Each format is a struct that holds one quarter, with
//   unit_bytes                 the size of a unit
//   groups                     how many scales a quarter has, for equal shares of its runs
//   centre                     the middle of the quants' range. They are signed if it is 0, and otherwise below 128
//   locate_run(quarter, run)   which of the unit's runs that is
//   a constructor              reads the quarter of the unit at `offset` in shared memory
//   unpack(run, word)          quants 4*word to 4*word + 3 of the run
//   scales, mins               of each group
#pragma once

#include "ops.h"
#include "warp.cuh"

namespace lw {

constexpr int unit_weights = 256;
constexpr int unit_blocks  = unit_weights/32;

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

template <int group_count, int middle> struct Quarter {
    static constexpr int groups = group_count;
    static constexpr int centre = middle;

    float scales[groups];
    float mins[groups];

    static LW_INLINE int locate_run(int quarter, int run) { return 4*quarter + run; }

    // For a format whose centre is a weight of 0.
    LW_INLINE void set_scale(int group, float scale) {
        scales[group] = scale;
        mins[group]   = centre*scale;
    }
};

// Two blocks, each an F16 scale and `block_words` words of quants. Together they are aligned to 4 bytes.
template <int block_words, int middle> struct TwoScaledBlocks : Quarter<2, middle> {
    static constexpr int quarter_bytes = 2*(2 + 4*block_words);
    static constexpr int unit_bytes    = 4*quarter_bytes;

    uint32_t quants[2][block_words];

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
        this->set_scale(0, unpack_f16(words[0]));
        this->set_scale(1, unpack_f16(words[block_words] >> 16));
    }
};

struct Q4_0 : TwoScaledBlocks<4, 8> {
    using TwoScaledBlocks::TwoScaledBlocks;

    LW_INLINE uint32_t unpack(int run, int word) const { return take_nibbles(quants[run/2][word], run % 2); }
};

struct Q8_0 : TwoScaledBlocks<8, 0> {
    using TwoScaledBlocks::TwoScaledBlocks;

    LW_INLINE uint32_t unpack(int run, int word) const { return quants[run/2][run % 2*4 + word]; }
};

// What Q4_K and Q5_K share: 16 bytes with a 6-bit scale and min for each 32 weights, and the low nibbles at the end.
template <int block_bytes, int middle> struct ScalesAndMins : Quarter<2, middle> {
    static constexpr int unit_bytes = block_bytes;

    uint32_t nibbles[8];

    LW_INLINE ScalesAndMins(const uint8_t * shared, int offset, int quarter) {
        read_aligned_run(shared, offset + block_bytes - 128 + 32*quarter, nibbles);
        read_aligned_run(shared, offset + block_bytes - 112 + 32*quarter, nibbles + 4);

        // Four bytes at once: this quarter's two scales, and its two mins.
        const uint4    header = load<uint4>(shared + offset);
        const uint32_t pick   = quarter % 2 ? 0x7632 : 0x5410;
        const uint32_t early  = permute_bytes(header.y, header.z, pick);
        const uint32_t late   = take_nibbles(permute_bytes(header.w, header.w >> 4, pick), false) | (early >> 2 & 0x30303030);
        const uint32_t values = quarter < 2 ? early & 0x3F3F3F3F : late;
#pragma unroll
        for (int group = 0; group < 2; group++) {
            this->scales[group] = unpack_f16(header.x)*int(permute_bytes(values, 0, 0x4440 + group));
            this->mins[group]   = unpack_f16(header.x >> 16)*int(permute_bytes(values, 0, 0x4442 + group));
        }
    }

    LW_INLINE uint32_t unpack(int run, int word) const { return take_nibbles(nibbles[run % 2*4 + word], run/2); }
};

using Q4_K = ScalesAndMins<144, 8>;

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

    LW_INLINE uint32_t unpack(int run, int word) const {
        return ScalesAndMins::unpack(run, word) | (fifth_bits[run % 2*4 + word] << (4 - run/2) & 0x10101010);
    }
};

// 128 bytes of low nibbles, 64 of high bits, a signed scale for each run, and an F16 scale. Blocks are aligned to 2 bytes.
// The six bits go to the top of a byte, with the highest flipped, which makes a signed quant of four times their value.
struct Q6_K : Quarter<4, 0> {
    static constexpr int unit_bytes = 210;

    uint32_t nibbles[8];
    uint32_t high_bits[4];

    static LW_INLINE int locate_run(int quarter, int run) { return quarter/2*8 + 2*run + quarter % 2; }

    LW_INLINE Q6_K(const uint8_t * shared, int offset, int quarter) {
        const int half   = quarter/2;
        const int column = offset + quarter % 2*16;
        read_unaligned_run(shared, column + 64*half, nibbles);
        read_unaligned_run(shared, column + 64*half + 32, nibbles + 4);
        read_unaligned_run(shared, column + 128 + 32*half, high_bits);
        const float scale = unpack_f16(load<uint16_t>(shared + offset + 208))/4;
#pragma unroll
        for (int run = 0; run < 4; run++) {
            set_scale(run, scale*load<int8_t>(shared + offset + 192 + locate_run(quarter, run)));
        }
    }

    // `block` is one of the four that share these bits.
    static LW_INLINE uint32_t join_bits(uint32_t nibbles, uint32_t high_bits, int block) {
        const uint32_t low  = block < 2 ? nibbles << 2 : nibbles >> 2;
        const uint32_t high = (high_bits ^ 0xAAAAAAAA) << (6 - 2*block);
        return (low & 0x3C3C3C3C) | (high & 0xC0C0C0C0);
    }

    LW_INLINE uint32_t unpack(int run, int word) const { return join_bits(nibbles[run % 2*4 + word], high_bits[word], run); }
};

// Blocks of 17 bytes: a power of two, and 32 floats of 4 bits (E2M1). A quant is 12 + twice such a float.
struct MXFP4 : Quarter<2, 12> {
    static constexpr int unit_bytes = 136;

    uint32_t nibbles[2][4];

    LW_INLINE MXFP4(const uint8_t * shared, int offset, int quarter) {
#pragma unroll
        for (int block = 0; block < 2; block++) {
            const int start = offset + 17*(2*quarter + block);
            set_scale(block, view_as_float(uint32_t(shared[start]) << 23)/2);
            read_unaligned_run(shared, start + 1, nibbles[block]);
        }
    }

    // The quants of the low four nibbles, from a table for each sign.
    static LW_INLINE uint32_t look_up(uint32_t codes) {
        const uint32_t positive = permute_bytes(0x0F0E0D0C, 0x18141210, codes);
        const uint32_t negative = permute_bytes(0x090A0B0C, 0x00040608, codes);
        return permute_bytes(positive, negative, 0x3210 | (codes >> 1 & 0x4444));
    }

    static LW_INLINE uint32_t decode(uint32_t codes, bool high) {
        return permute_bytes(look_up(codes), look_up(codes >> 16), high ? 0x7531 : 0x6420);
    }

    LW_INLINE uint32_t unpack(int run, int word) const { return decode(nibbles[run/2][word], run % 2); }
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

// The formats of formats.cuh, read so that one MMA gets one block of 32 weights. Lane t of the four that share a unit takes
// word t of each of the 16 runs: its slice.
//
// Formula: weight = factor*get_scale(block)*get_multiplier(run)*quant - min_factor*min, with signed quants.
//
// Each Slice has
//   a constructor       reads the slice of the unit at `offset` in shared memory
//   unpack(run)         its four quants of that run
//   multiplier_runs     how many runs share a multiplier
//   mins                those of blocks 2t and 2t + 1, if it has_mins
#pragma once

#include "formats.cuh"

namespace lw {

LW_INLINE uint32_t read_unaligned_word(const uint8_t * shared, int offset) {
    const uint32_t low = load<uint32_t>(shared + (offset & ~3)), high = load<uint32_t>(shared + ((offset + 3) & ~3));
    return funnel_shift_right(low, high, 8*(offset & 3));
}

template <typename Format> struct SliceBase {
    static constexpr int  unit_bytes      = Format::unit_bytes;
    static constexpr int  multiplier_runs = 2;
    static constexpr bool has_mins        = false;

    float factor = 1;

    LW_INLINE float get_scale(int) const { return 1; }
    LW_INLINE int   get_multiplier(int) const { return 1; }
};

template <typename Format> struct Slice;

// Blocks of an F16 scale and `block_runs` runs of bytes. A unit is aligned to 4 bytes.
template <typename Format, int block_runs> struct SliceOfScaledBlocks : SliceBase<Format> {
    uint32_t quants[unit_blocks][block_runs];
    uint16_t scales[unit_blocks];

    LW_INLINE SliceOfScaledBlocks(const uint8_t * shared, int offset, int word) {
#pragma unroll
        for (int block = 0; block < unit_blocks; block++) {
            const int start = block*(2 + 16*block_runs);
            scales[block] = load<uint16_t>(shared + offset + start);
#pragma unroll
            for (int run = 0; run < block_runs; run++) {
                quants[block][run] = read_unaligned_word(shared + offset + 4*word, start + 2 + 16*run);
            }
        }
    }

    LW_INLINE float get_scale(int block) const { return unpack_f16(scales[block]); }
};

// A nibble goes to the top of its byte, with its highest bit flipped, which makes a signed quant of 16 times its value.
template <> struct Slice<Q4_0> : SliceOfScaledBlocks<Q4_0, 1> {
    LW_INLINE Slice(const uint8_t * shared, int offset, int word) : SliceOfScaledBlocks(shared, offset, word) {
        factor = 1.0f/16;
    }

    LW_INLINE uint32_t unpack(int run) const { return (quants[run/2][0] << (run % 2 ? 0 : 4) & 0xF0F0F0F0) ^ 0x80808080; }
};

template <> struct Slice<Q8_0> : SliceOfScaledBlocks<Q8_0, 2> {
    using SliceOfScaledBlocks::SliceOfScaledBlocks;

    LW_INLINE uint32_t unpack(int run) const { return quants[run/2][run % 2]; }
};

// Q4_K, and what Q5_K shares with it.
template <int block_bytes, int middle>
struct Slice<ScalesAndMins<block_bytes, middle>> : SliceBase<ScalesAndMins<block_bytes, middle>> {
    static constexpr bool has_mins = true;

    uint32_t nibbles[8];
    uint32_t multipliers[2];
    float    min_factor;
    float2   mins;

    LW_INLINE Slice(const uint8_t * shared, int offset, int word) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            nibbles[i] = load<uint32_t>(shared + offset + block_bytes - 128 + 16*i + 4*word);
        }
        const uint4 header = load<uint4>(shared + offset);
        const auto  unpack_late = [&](uint32_t early, bool high) {
            return take_nibbles(header.w, high) | (early >> 2 & 0x30303030);
        };
        multipliers[0] = header.y & 0x3F3F3F3F;
        multipliers[1] = unpack_late(header.y, false);
        const uint32_t own_mins = permute_bytes(header.z & 0x3F3F3F3F, unpack_late(header.z, true), 0x10 + 0x22*word);
        mins         = {float(int(own_mins & 0xFF)), float(int(permute_bytes(own_mins, 0, 0x4441)))};
        min_factor   = unpack_f16(header.x >> 16);
        this->factor = unpack_f16(header.x);
    }

    LW_INLINE uint32_t unpack(int run) const { return take_nibbles(nibbles[run/4*2 + run % 2], run/2 % 2); }
    LW_INLINE int get_multiplier(int run) const { return permute_bytes(multipliers[run/8], 0, 0x4440 + run/2 % 4); }
};

template <> struct Slice<Q5_K> : Slice<ScalesAndMins<Q5_K::unit_bytes, Q5_K::centre>> {
    using Nibbles = Slice<ScalesAndMins<Q5_K::unit_bytes, Q5_K::centre>>;

    uint32_t fifth_bits[2];

    LW_INLINE Slice(const uint8_t * shared, int offset, int word) : Nibbles(shared, offset, word) {
        fifth_bits[0] = load<uint32_t>(shared + offset + 16 + 4*word);
        fifth_bits[1] = load<uint32_t>(shared + offset + 32 + 4*word);
    }

    LW_INLINE uint32_t unpack(int run) const {
        const uint32_t bits = fifth_bits[run % 2];
        return Nibbles::unpack(run) | ((run < 8 ? bits << (4 - run/2) : bits >> (run/2 - 4)) & 0x10101010);
    }
};

template <> struct Slice<Q6_K> : SliceBase<Q6_K> {
    static constexpr int multiplier_runs = 1;

    uint32_t bits[12];  // the low nibbles, and from 8 on the high bits
    uint32_t multipliers[4];

    LW_INLINE Slice(const uint8_t * shared, int offset, int word) {
#pragma unroll
        for (int i = 0; i < 12; i++) {
            bits[i] = read_unaligned_word(shared + 16*i, offset + 4*word);
        }
        read_unaligned_run(shared + 192, offset, multipliers);
        factor = unpack_f16(load<uint16_t>(shared + offset + 208))/4;
    }

    LW_INLINE uint32_t unpack(int run) const {
        return Q6_K::join_bits(bits[run/8*4 + run % 4], bits[8 + run/8*2 + run % 2], run/2 % 4);
    }

    LW_INLINE int get_multiplier(int run) const { return int8_t(multipliers[run/4] >> 8*(run % 4)); }
};

template <> struct Slice<MXFP4> : SliceBase<MXFP4> {
    uint32_t nibbles[unit_blocks];
    uint8_t  exponents[unit_blocks];

    LW_INLINE Slice(const uint8_t * shared, int offset, int word) {
#pragma unroll
        for (int block = 0; block < unit_blocks; block++) {
            exponents[block] = shared[offset + 17*block];
            nibbles[block]   = read_unaligned_word(shared, offset + 17*block + 1 + 4*word);
        }
        factor = 0.5f;
    }

    LW_INLINE uint32_t unpack(int run) const {
        return (MXFP4::decode(nibbles[run/2], run % 2) + (128 - MXFP4::centre)*0x01010101u) ^ 0x80808080;
    }

    LW_INLINE float get_scale(int block) const { return view_as_float(uint32_t(exponents[block]) << 23); }
};

}  // namespace lw

// Readers for ggml's quantized weight formats. A new format is one struct here, and one line in matmul_kernels.h.
//
// Formula: weight = scale * (quant - zero_point), or scale * quant - min in a format with mins.
//
// Layout: ggml's own, from ggml-common.h. Here a block is always 32 weights, a superblock is 256, and a group is the
// weights that share a scale. Every format is read by superblock; the last of a row may have fewer than 8 blocks.
//
//   format   structs per superblock   group   quants    zero point
//   Q4_0     8                        32      0..15     8
//   Q5_0     8                        32      0..31     16
//   Q8_0     8                        32      0..255    128; without VNNI the quants stay signed, and it is 0
//   IQ4_NL   8                        32      the same, from a table of 16
//   MXFP4    8                        32      0..24     12, from a table of 16
//   Q2_K     1                        16      0..3      none: a min for each group
//   Q3_K     1                        16      0..7      4
//   Q4_K     1                        32      0..15     none: a min for each group
//   Q5_K     1                        32      0..31     none: a min for each group
//   Q6_K     1                        16      0..63     32
//   IQ4_XS   1                        32      as IQ4_NL
//
// Besides those constants, a format has
//   load_quants(superblock, i)        vector i of the quants, one in each byte, in the order of the weights
//   load_scales(superblock, blocks)   the scales as F32, reading no further than the first `blocks` blocks
#pragma once

#include <cstddef>

#define GGML_COMMON_DECL_CPP
#define GGML_COMMON_IMPL_CPP
#include "dot_product.h"
#include "ggml-common.h"
#include "simd.h"

namespace lw {
namespace {

constexpr int block_size = 32;
constexpr int superblock_size = 256;
constexpr int blocks_per_superblock = superblock_size / block_size;
constexpr int blocks_per_vector = sizeof(Ints) / block_size;
constexpr int vectors_per_superblock = blocks_per_superblock / blocks_per_vector;

// One group in each lane. Groups of 32 fill only the first vector of each.
struct Scales {
    __m256 scales[2];
    __m256 mins[2];
};

// Most formats have these.
template <typename GgmlBlock, int group, int structs> struct FormatBase {
    using Block = GgmlBlock;
    static constexpr int group_size = group;
    static constexpr int structs_per_superblock = structs;
    static constexpr int zero_point = 0;
    static constexpr bool has_mins = false;
    static constexpr bool is_signed = false;
};

// VNNI takes unsigned quants, so those that fill a byte are offset by 128. Without VNNI they stay signed, because the
// sum of two products of full unsigned bytes would overflow 16 bits.
template <typename Base> struct FullBytes : Base {
    static constexpr bool is_signed = !has_vnni;
    static constexpr int max_quant = is_signed ? 128 : 255;
    static constexpr int zero_point = is_signed ? 0 : 128;
};

LW_INLINE __m256i load_eight_bytes(const void *bytes) { return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(bytes))); }

// Builds that vector of a superblock from load_block(b), for each block b in it.
template <typename LoadBlock> LW_INLINE Ints gather_blocks(int vector, LoadBlock load_block) {
#ifdef __AVX512BW__
    return _mm512_inserti64x4(_mm512_castsi256_si512(load_block(2 * vector)), load_block(2 * vector + 1), 1);
#else
    return load_block(vector);
#endif
}

// The same 32 bytes in each block of a vector.
LW_INLINE Ints broadcast_block(const uint8_t *block) {
#ifdef __AVX512BW__
    return _mm512_broadcast_i64x4(load<__m256i>(block));
#else
    return load<Ints>(block);
#endif
}

// Shifts each block b in that vector of a superblock right by shift_of(b) bits.
template <typename ShiftOf> LW_INLINE Ints shift_blocks(Ints values, int vector, ShiftOf shift_of) {
    const Ints shifts = make_lanes([&](int lane) { return shift_of(vector * blocks_per_vector + lane / 8); });
    return LW_MM(srlv_epi32)(values, shifts);
}

// Vector i of the nibbles of blocks that lie `stride` bytes apart.
// A block's 16 bytes hold quants 0..15 in their low nibbles, and 16..31 in their high nibbles.
LW_INLINE Ints load_split_nibbles(const uint8_t *first_block, size_t stride, int i) {
    Ints twice = broadcast_segment(first_block + i * blocks_per_vector * stride);
#ifdef __AVX512BW__
    twice = _mm512_mask_broadcast_i32x4(twice, 0xff00, load<__m128i>(first_block + (2 * i + 1) * stride));
#endif
    const Ints shifts = make_lanes([](int lane) { return lane & 4; });  // 4 bits for each block's second copy
    return LW_MM(srlv_epi32)(twice, shifts) & splat_byte(0x0f);
}

// Each byte becomes table[nibble] + offset.
LW_INLINE Ints look_up(const int8_t (&table)[16], int offset, Ints nibbles) {
    return LW_MM(shuffle_epi8)(LW_MM(add_epi8)(broadcast_segment(table), splat_byte(offset)), nibbles);
}

// Vector i of quants of two bits. Four blocks share 32 bytes, each at its own shift.
LW_INLINE Ints load_bit_pairs(const uint8_t *bytes, int i) {
    const Ints packed = broadcast_block(bytes + i * blocks_per_vector / 4 * 32);
    return shift_blocks(packed, i, [](int block) { return block % 4 * 2; }) & splat_byte(0x03);
}

// Q4_0, Q5_0, Q8_0 and IQ4_NL, whose struct is an F16 scale and 32 quants.
template <typename Block> struct LegacyQuant : FormatBase<Block, 32, blocks_per_superblock> {
#ifdef __AVX512BW__
    // A struct is an odd number of 16-bit words, so each scale falls on a different word of its 64 bytes.
    // Masked loads therefore merge all eight into one vector, and one permutation puts them in order.
    static LW_INLINE Scales load_scales(const Block *superblock, int blocks) {
        constexpr int words = sizeof(Block) / 2;
        static_assert(words % 2 == 1 && offsetof(Block, d) == 0);
        constexpr int last_part = (blocks_per_superblock - 1) * words / 32;
        Ints merged{};
        LW_UNROLL for (int part = 0; part <= last_part; part++) {
            uint32_t mask = 0;
            LW_UNROLL for (int i = 0; i < blocks_per_superblock; i++) {
                mask |= uint32_t{i < blocks && i * words / 32 == part} << (i * words % 32);
            }
            const char *src = reinterpret_cast<const char *>(superblock) + 64 * part;
            merged = part ? _mm512_mask_loadu_epi16(merged, mask, src) : _mm512_maskz_loadu_epi16(mask, src);
        }
        const Ints order = make_lanes([](int lane) {
            return (2 * lane * words % 32) | ((2 * lane + 1) * words % 32) << 16;  // two word indices in each lane
        });
        const __m128i f16_scales = _mm512_castsi512_si128(_mm512_permutexvar_epi16(order, merged));
        return {{_mm256_cvtph_ps(f16_scales)}, {}};
    }
#else
    static LW_INLINE Scales load_scales(const Block *superblock, int blocks) {
        return {{gather_f16([&](int i) { return i < blocks ? superblock[i].d : 0; })}, {}};
    }
#endif

    static LW_INLINE Ints load_nibbles(const Block *superblock, int i) {
        return load_split_nibbles(superblock->qs, sizeof(Block), i);
    }
};

struct Q4_0 : LegacyQuant<block_q4_0> {
    static constexpr int max_quant = 15;
    static constexpr int zero_point = 8;

    static LW_INLINE Ints load_quants(const Block *superblock, int i) { return load_nibbles(superblock, i); }
};

struct Q5_0 : LegacyQuant<block_q5_0> {
    static constexpr int max_quant = 31;
    static constexpr int zero_point = 16;

    // Bit j of qh is the fifth bit of quant j.
    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        const Ints low = load_nibbles(superblock, i);
#ifdef __AVX512BW__
        const uint64_t high =
            load<uint32_t>(superblock[2 * i].qh) | uint64_t{load<uint32_t>(superblock[2 * i + 1].qh)} << 32;
        return _mm512_mask_add_epi8(low, high, low, splat_byte(0x10));
#else
        const Ints qh_byte = make_lanes([](int lane) { return lane / 2 * 0x01010101; });
        const Ints qh_bit = make_lanes([](int lane) { return static_cast<int>(0x08040201u << (lane % 2 * 4)); });
        const Ints qh = _mm256_set1_epi32(load<int32_t>(superblock[i].qh));
        const Ints high = _mm256_shuffle_epi8(qh, qh_byte) & qh_bit;
        return low | (_mm256_cmpeq_epi8(high, qh_bit) & splat_byte(0x10));
#endif
    }
};

struct Q8_0 : FullBytes<LegacyQuant<block_q8_0>> {
    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        const auto load_block = [&](int block) { return load<__m256i>(superblock[block].qs); };
        return gather_blocks(i, load_block) ^ splat_byte(zero_point);
    }
};

struct IQ4_NL : FullBytes<LegacyQuant<block_iq4_nl>> {
    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        return look_up(kvalues_iq4nl, zero_point, load_nibbles(superblock, i));
    }
};

// Its struct is an exponent e and 32 quants. The table holds twice each value, so the scale is 2^(e - 128).
struct MXFP4 : FormatBase<block_mxfp4, 32, blocks_per_superblock> {
    static constexpr int max_quant = 24;
    static constexpr int zero_point = 12;

#ifdef __AVX512BW__
    // All eight lie within 128 bytes, so one permutation finds the 32 bits that hold each.
    static LW_INLINE __m256i load_exponents(const Block *superblock, int blocks) {
        constexpr int stride = sizeof(Block);
        uint64_t masks[2] = {};
        LW_UNROLL for (int i = 0; i < blocks_per_superblock; i++) {
            masks[i * stride / 64] |= uint64_t{i < blocks} << i * stride % 64;
        }
        const char *src = reinterpret_cast<const char *>(superblock);
        const Ints order = make_lanes([](int lane) { return lane * stride / 4; });
        const Ints found = _mm512_permutex2var_epi32(_mm512_maskz_loadu_epi8(masks[0], src), order,
                                                     _mm512_maskz_loadu_epi8(masks[1], src + 64));
        const Ints shifts = make_lanes([](int lane) { return lane * stride % 4 * 8; });
        return _mm256_srlv_epi32(_mm512_castsi512_si256(found), _mm512_castsi512_si256(shifts));
    }
#else
    static LW_INLINE __m256i load_exponents(const Block *superblock, int blocks) {
        uint64_t exponents = 0;
        LW_UNROLL for (int i = 0; i < blocks_per_superblock; i++) {
            exponents |= i < blocks ? uint64_t{superblock[i].e} << 8 * i : 0;
        }
        return load_eight_bytes(&exponents);
    }
#endif

    // The two denormal scales become 0.
    static LW_INLINE Scales load_scales(const Block *superblock, int blocks) {
        const __m256i biased = _mm256_subs_epu16(load_exponents(superblock, blocks), _mm256_set1_epi32(1));
        return {{_mm256_castsi256_ps(_mm256_slli_epi32(biased, 23))}, {}};
    }

    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        return look_up(kvalues_mxfp4, zero_point, load_split_nibbles(superblock->qs, sizeof(Block), i));
    }
};

// In the formats from here on, a struct is a whole superblock. Its F16 d multiplies the groups' integer scales, and its
// dmin their mins.

// A scale has four bits in scales_l and two in scales_h, and is offset by 32.
struct IQ4_XS : FullBytes<FormatBase<block_iq4_xs, 32, 1>> {
    static LW_INLINE Scales load_scales(const Block *superblock, int) {
        const __m256i low = _mm256_srlv_epi32(_mm256_set1_epi32(load<int32_t>(superblock->scales_l)),
                                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
        const __m256i high = _mm256_srlv_epi32(_mm256_set1_epi32(superblock->scales_h << 4),
                                               _mm256_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14));
        const __m256i scales = (low & _mm256_set1_epi32(0x0f)) | (high & _mm256_set1_epi32(0x30));
        return {{(_mm256_cvtepi32_ps(scales) - 32) * splat_eight_f16(superblock->d)}, {}};
    }

    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        return look_up(kvalues_iq4nl, zero_point, load_split_nibbles(superblock->qs, 16, i));
    }
};

// Each group has one byte, with its scale in the low nibble and its min in the high one.
struct Q2_K : FormatBase<block_q2_K, 16, 1> {
    static constexpr int max_quant = 3;
    static constexpr bool has_mins = true;

    static LW_INLINE Scales load_scales(const Block *superblock, int) {
        const auto *factors = reinterpret_cast<const ggml_half *>(superblock->qs + sizeof superblock->qs);  // d, dmin
        Scales result;
        LW_UNROLL for (int i = 0; i < 2; i++) {
            const __m256i bytes = load_eight_bytes(superblock->scales + 8 * i);
            result.scales[i] = _mm256_cvtepi32_ps(bytes & _mm256_set1_epi32(0x0f)) * splat_eight_f16(factors[0]);
            result.mins[i] = _mm256_cvtepi32_ps(_mm256_srli_epi32(bytes, 4)) * splat_eight_f16(factors[1]);
        }
        return result;
    }

    static LW_INLINE Ints load_quants(const Block *superblock, int i) { return load_bit_pairs(superblock->qs, i); }
};

struct Q3_K : FormatBase<block_q3_K, 16, 1> {
    static constexpr int max_quant = 7;
    static constexpr int zero_point = 4;

    // The scales of eight groups, each offset by 32. Group g has its low four bits in a nibble of byte g % 8, and its
    // high two in byte 8 + g % 4.
    static LW_INLINE uint64_t load_scale_bytes(const Block *superblock, int half) {
        const uint64_t nibbles = load<uint64_t>(superblock->scales);
        const uint64_t pairs = load<uint32_t>(superblock->scales + 8);
        const uint64_t high = (pairs | pairs >> 2 << 32) >> 4 * half & 0x0303030303030303;
        return (nibbles >> 4 * half & 0x0f0f0f0f0f0f0f0f) | high << 4;
    }

    static LW_INLINE Scales load_scales(const Block *superblock, int) {
        const auto load_eight = [&](int half) {
            const uint64_t bytes = load_scale_bytes(superblock, half);
            return (_mm256_cvtepi32_ps(load_eight_bytes(&bytes)) - 32) * splat_eight_f16(superblock->d);
        };
        return {{load_eight(0), load_eight(1)}, {}};
    }

    // Bit b of each byte of hmask is the third bit of a quant in block b.
    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        const Ints high = shift_blocks(broadcast_block(superblock->hmask), i, [](int block) { return block; });
        return load_bit_pairs(superblock->qs, i) | (LW_MM(slli_epi32)(high, 2) & splat_byte(0x04));
    }
};

// Q3_K with each group's integer scale multiplied into its quants. That takes longer to unpack, but a GEMM then applies
// scales half as often. The product fits a byte only if it is negated, so d is negated too.
struct PrescaledQ3_K : FullBytes<FormatBase<block_q3_K, 32, 1>> {
    static LW_INLINE Scales load_scales(const Block *superblock, int) { return {{-splat_eight_f16(superblock->d)}, {}}; }

    // Each 128-bit segment is a group, and gets a table of eight words with its products.
    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        const int first_group = i * lanes / 4;
        const auto join_words = [](int low, int high) { return static_cast<uint16_t>(low) | static_cast<uint32_t>(high) << 16; };
        const Ints own_byte = make_lanes([&](int lane) { return 0x80008000 | (first_group % 8 + lane / 4) * 0x10001; });
        const Ints bytes = Ints{} + static_cast<long long>(Q3_K::load_scale_bytes(superblock, first_group / 8));  // broadcast
        const Ints scales = LW_MM(sub_epi16)(LW_MM(shuffle_epi8)(bytes, own_byte), LW_MM(set1_epi16)(32));
        const Ints negated_quants = make_lanes([&](int lane) { return join_words(4 - lane % 4 * 2, 3 - lane % 4 * 2); });
        const Ints table = LW_MM(mullo_epi16)(scales, negated_quants) ^ splat_byte(zero_point);
        const Ints quants = Q3_K::load_quants(superblock, i);
        return LW_MM(shuffle_epi8)(table, LW_MM(add_epi8)(quants, quants));
    }
};

// Q4_K and Q5_K, in which each group has a 6-bit scale and a 6-bit min.
template <typename Block> struct KQuantWithMins : FormatBase<Block, 32, 1> {
    static constexpr bool has_mins = true;

    // The struct starts with d and dmin, and 12 bytes. Bytes 0..3 of those hold the scales of groups 0..3 in their low six
    // bits, and bytes 4..7 the mins. Groups 4..7 have their low four bits in a nibble of bytes 8..11, and their high two at
    // the top of bytes 0..7.
    static LW_INLINE Scales load_scales(const Block *superblock, int) {
        const Ints header = broadcast_segment(superblock);
        const Floats d_dmin = widen(_mm256_castps128_ps256(_mm_cvtph_ps(load<__m128i>(superblock))));
        Floats parts[16 / lanes];  // the eight scales, and then the mins
        LW_UNROLL for (int part = 0; part < 16 / lanes; part++) {
            const auto by_value = [&](auto pick) {
                return make_lanes([&](int lane) { return pick(lane % 8 >= 4, (part * lanes + lane) / 8, lane % 4); });
            };
            const Ints pairs = LW_MM(shuffle_epi8)(header, by_value([](bool is_late, int is_min, int i) {
                const int early = 4 + 4 * is_min + i;
                return is_late ? (12 + i) | early << 8 : early;
            }));
            const Ints low_shifts = by_value([](bool is_late, int is_min, int) { return is_late && is_min ? 4 : 0; });
            const Ints low_masks = by_value([](bool is_late, int, int) { return is_late ? 0x0f : 0x3f; });
            const Ints high_masks = by_value([](bool is_late, int, int) { return is_late ? 0x30 : 0; });
            const Ints values = (LW_MM(srlv_epi32)(pairs, low_shifts) & low_masks) | (LW_MM(srli_epi32)(pairs, 10) & high_masks);
            parts[part] = to_floats(values) * permute(d_dmin, by_value([](bool, int is_min, int) { return is_min; }));
        }
        return {{get_eight(parts, 0)}, {get_eight(parts, 1)}};
    }

    // 32 bytes hold one block in their low nibbles, and the next in their high nibbles.
    static LW_INLINE Ints load_nibbles(const Block *superblock, int i) {
        const Ints packed = broadcast_block(superblock->qs + i * blocks_per_vector / 2 * 32);
        return shift_blocks(packed, i, [](int block) { return block % 2 * 4; }) & splat_byte(0x0f);
    }
};

struct Q4_K : KQuantWithMins<block_q4_K> {
    static constexpr int max_quant = 15;

    static LW_INLINE Ints load_quants(const Block *superblock, int i) { return load_nibbles(superblock, i); }
};

struct Q5_K : KQuantWithMins<block_q5_K> {
    static constexpr int max_quant = 31;

    // Bit b of each byte of qh is the fifth bit of a quant in block b.
    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        const Ints high = shift_blocks(broadcast_block(superblock->qh), i, [](int block) { return block; });
        return load_nibbles(superblock, i) | (LW_MM(slli_epi32)(high, 4) & splat_byte(0x10));
    }
};

// Each group has a signed 8-bit scale.
struct Q6_K : FormatBase<block_q6_K, 16, 1> {
    static constexpr int max_quant = 63;
    static constexpr int zero_point = 32;

    static LW_INLINE Scales load_scales(const Block *superblock, int) {
        const __m256 d = splat_eight_f16(superblock->d);
        const auto load_eight = [&](int first) {
            const __m128i bytes = _mm_cvtsi64_si128(load<int64_t>(superblock->scales + first));
            return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes));
        };
        return {{load_eight(0) * d, load_eight(8) * d}, {}};
    }

    // Four blocks share 64 bytes of ql for their low four bits, and 32 bytes of qh for their high two.
    static LW_INLINE Ints load_quants(const Block *superblock, int i) {
        const int first = i * blocks_per_vector;
        const Ints ql = load<Ints>(superblock->ql + first / 4 * 64 + first % 2 * 32);
        const Ints low = LW_MM(srli_epi32)(ql, first / 2 % 2 * 4);
        const Ints qh = broadcast_block(superblock->qh + first / 4 * 32);
        const Ints high = shift_blocks(qh, i, [](int block) { return block % 4 * 2; });
        return (low & splat_byte(0x0f)) | (LW_MM(slli_epi32)(high, 4) & splat_byte(0x30));
    }
};

// Formats whose quants need the same instructions get the same type, and so share a microkernel.
template <typename Format>
using DotOf = DotAccumulator<has_vnni ? 1 : count_safe_steps(Format::max_quant), Format::is_signed>;

}  // namespace
}  // namespace lw

// SIMD types and helpers at the widest width of the variant being compiled, so that each kernel is written once.
//
//             Ints, Floats   lanes of 32 bits   vector registers
//   AVX2      256 bits       8                  16
//   AVX-512   512 bits       16                 32
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>
#include <utility>

#define LW_INLINE inline __attribute__((always_inline))
#define LW_NOINLINE __attribute__((noinline))
#define LW_UNROLL _Pragma("GCC unroll 16")

namespace lw {
// Variants share object files, so nothing that depends on their flags may have external linkage.
namespace {

// LW_MM(add_epi32) is that intrinsic at the variant's width.
#ifdef __AVX512BW__
#define LW_MM(name) _mm512_##name
using Ints = __m512i;
using Floats = __m512;
#else
#define LW_MM(name) _mm256_##name
using Ints = __m256i;
using Floats = __m256;
#endif

constexpr int lanes = sizeof(Floats) / sizeof(float);

// Loads and stores need no alignment.
template <typename T> LW_INLINE T load(const void *src) {
    T value;
    std::memcpy(&value, src, sizeof value);
    return value;
}

template <typename T> LW_INLINE void store(void *dst, T value) { std::memcpy(dst, &value, sizeof value); }

// Stores the first `count` lanes.
LW_INLINE void store_partial(float *dst, __m256 values, int count) {
    if (count == 8) {
        store(dst, values);
    } else {
        std::memcpy(dst, &values, count * sizeof(float));
    }
}

LW_INLINE Floats splat(float value) { return LW_MM(set1_ps)(value); }
LW_INLINE Ints splat_byte(int value) { return LW_MM(set1_epi8)(static_cast<char>(value)); }
LW_INLINE Floats fmadd(Floats a, Floats b, Floats c) { return LW_MM(fmadd_ps)(a, b, c); }
LW_INLINE Floats vmax(Floats a, Floats b) { return LW_MM(max_ps)(a, b); }
LW_INLINE Floats to_floats(Ints values) { return LW_MM(cvtepi32_ps)(values); }

// Stops the compiler from reassociating a chain of additions, which would then no longer fit the registers.
LW_INLINE void pin_to_register(Ints &value) { __asm__("" : "+v"(value)); }

LW_INLINE __m256 splat_eight_f16(uint16_t value) { return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<short>(value))); }

// Word i of the result is value_of(first + i).
template <typename ValueOf> LW_INLINE __m128i gather_eight_words(ValueOf value_of, int first) {
    const auto word = [&](int i) { return static_cast<short>(value_of(first + i)); };
    return _mm_setr_epi16(word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7));
}

// The same pointer, of which the compiler knows nothing. It would otherwise copy a table that is in a loop to the stack.
template <typename T> LW_INLINE const T *hide_pointer(const T *pointer) {
    __asm__ volatile("" : "+r"(pointer));
    return pointer;
}

// The sum of all lanes.
LW_INLINE float hsum(__m256 values) {
    __m128 sums = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    sums += _mm_movehl_ps(sums, sums);
    return _mm_cvtss_f32(sums + _mm_movehdup_ps(sums));
}

// Eight horizontal reductions at once: lane i of the result combines all lanes of values[i].
template <typename Combine> LW_INLINE __m256 reduce_each(const __m256 (&values)[8], Combine combine) {
    const auto merge = [&](__m256 a, __m256 b) {
        return combine(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd));  // even lanes with odd ones
    };
    const __m256 low = merge(merge(values[0], values[1]), merge(values[2], values[3]));
    const __m256 high = merge(merge(values[4], values[5]), merge(values[6], values[7]));
    return combine(_mm256_blend_ps(low, high, 0xf0), _mm256_permute2f128_ps(low, high, 0x21));
}

// Lane i of the result is hsum(values[i]).
LW_INLINE __m256 hsum_each(const __m256 (&values)[8]) {
    return reduce_each(values, [](__m256 a, __m256 b) { return a + b; });
}

// These need other intrinsics at each width:
//
//   fold_to_256(values)                      eight lanes with the same sum as `values`
//   load_f16(src)                            one F16 for each lane, converted to F32
//   splat_f16(value)                         that F16 in each lane, converted to F32
//   gather_f16(value_of)                     the F16 value_of(i) in lane i, converted to F32
//   gather_segments(address_of)              the 16 bytes at address_of(i) in 128-bit segment i
//   even_segments(a, b), odd_segments(a, b)  those 128-bit segments of a, and then of b
//   is_zero(bits)                            whether no bit is set
//   hmax(values)                             the maximum of all lanes
//   permute(table, indices)                  lane i is table[indices[i]]
//   widen(values)                            a vector that begins with these eight floats
//   get_part(sixteen, i)                     vector i of 16 floats
//   get_eight(sixteen, i)                    half i of 16 floats
//   broadcast_segment(bytes)                 the same 16 bytes in each 128-bit segment
//   select_above(test, limit, then, other)   `then` in the lanes where `test` is above `limit` or NaN, else `other`
//   apply_signs(values, signs)               negates the bytes where `signs` is negative; unspecified where it is 0
#ifdef __AVX512BW__

LW_INLINE __m256 fold_to_256(Floats values) {
    return _mm512_castps512_ps256(values) + _mm512_extractf32x8_ps(values, 1);
}

LW_INLINE Floats load_f16(const void *src) { return _mm512_cvtph_ps(load<__m256i>(src)); }
LW_INLINE Floats splat_f16(uint16_t value) { return _mm512_cvtph_ps(_mm256_set1_epi16(static_cast<short>(value))); }
LW_INLINE Ints even_segments(Ints a, Ints b) { return _mm512_shuffle_i32x4(a, b, 0x88); }
LW_INLINE Ints odd_segments(Ints a, Ints b) { return _mm512_shuffle_i32x4(a, b, 0xdd); }
LW_INLINE bool is_zero(Ints bits) { return _mm512_test_epi32_mask(bits, bits) == 0; }
LW_INLINE float hmax(Floats values) { return _mm512_reduce_max_ps(values); }
LW_INLINE Floats permute(Floats table, Ints indices) { return _mm512_permutexvar_ps(indices, table); }
LW_INLINE Floats widen(__m256 values) { return _mm512_castps256_ps512(values); }
LW_INLINE Floats get_part(const __m256 (&sixteen)[2], int) { return _mm512_insertf32x8(widen(sixteen[0]), sixteen[1], 1); }
LW_INLINE __m256 get_eight(const Floats (&sixteen)[1], int i) {
    return i ? _mm512_extractf32x8_ps(sixteen[0], 1) : _mm512_castps512_ps256(sixteen[0]);
}
LW_INLINE Ints broadcast_segment(const void *bytes) { return _mm512_broadcast_i32x4(load<__m128i>(bytes)); }

template <typename ValueOf> LW_INLINE Floats gather_f16(ValueOf value_of) {
    return _mm512_cvtph_ps(_mm256_set_m128i(gather_eight_words(value_of, 8), gather_eight_words(value_of, 0)));
}

template <typename AddressOf> LW_INLINE Ints gather_segments(AddressOf address_of) {
    Ints segments = _mm512_castsi128_si512(load<__m128i>(address_of(0)));
    segments = _mm512_inserti32x4(segments, load<__m128i>(address_of(1)), 1);
    segments = _mm512_inserti32x4(segments, load<__m128i>(address_of(2)), 2);
    return _mm512_inserti32x4(segments, load<__m128i>(address_of(3)), 3);
}

LW_INLINE Floats select_above(Floats test, Floats limit, Floats then, Floats other) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(test, limit, _CMP_NLE_UQ), other, then);
}

LW_INLINE Ints apply_signs(Ints values, Ints signs) {
    return _mm512_mask_sub_epi8(values, _mm512_movepi8_mask(signs), Ints{}, values);
}

// Only for callers with AVX512_BF16. A test of its macro here would have every kernel compiled once more.
LW_INLINE Ints round_to_bf16(Floats first, Floats second) { return reinterpret_cast<Ints>(_mm512_cvtne2ps_pbh(second, first)); }

#else

LW_INLINE __m256 fold_to_256(Floats values) { return values; }
LW_INLINE Floats load_f16(const void *src) { return _mm256_cvtph_ps(load<__m128i>(src)); }
LW_INLINE Floats splat_f16(uint16_t value) { return splat_eight_f16(value); }
LW_INLINE Ints even_segments(Ints a, Ints b) { return _mm256_permute2x128_si256(a, b, 0x20); }
LW_INLINE Ints odd_segments(Ints a, Ints b) { return _mm256_permute2x128_si256(a, b, 0x31); }
LW_INLINE bool is_zero(Ints bits) { return _mm256_testz_si256(bits, bits); }
LW_INLINE Floats permute(Floats table, Ints indices) { return _mm256_permutevar8x32_ps(table, indices); }
LW_INLINE Floats widen(__m256 values) { return values; }
LW_INLINE Floats get_part(const __m256 (&sixteen)[2], int i) { return sixteen[i]; }
LW_INLINE __m256 get_eight(const Floats (&sixteen)[2], int i) { return sixteen[i]; }
LW_INLINE Ints broadcast_segment(const void *bytes) { return _mm256_broadcastsi128_si256(load<__m128i>(bytes)); }

template <typename ValueOf> LW_INLINE Floats gather_f16(ValueOf value_of) {
    return _mm256_cvtph_ps(gather_eight_words(value_of, 0));
}

template <typename AddressOf> LW_INLINE Ints gather_segments(AddressOf address_of) {
    return _mm256_set_m128i(load<__m128i>(address_of(1)), load<__m128i>(address_of(0)));
}

LW_INLINE float hmax(Floats values) {
    __m128 maxima = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    maxima = _mm_max_ps(maxima, _mm_movehl_ps(maxima, maxima));
    return _mm_cvtss_f32(_mm_max_ss(maxima, _mm_movehdup_ps(maxima)));
}

LW_INLINE Floats select_above(Floats test, Floats limit, Floats then, Floats other) {
    return _mm256_blendv_ps(other, then, _mm256_cmp_ps(test, limit, _CMP_NLE_UQ));
}

LW_INLINE Ints apply_signs(Ints values, Ints signs) { return _mm256_sign_epi8(values, signs); }

#endif

template <typename ValueOf, int... lane> LW_INLINE Ints make_lanes(ValueOf value_of, std::integer_sequence<int, lane...>) {
    typedef int Lanes __attribute__((vector_size(sizeof(Ints))));
    return reinterpret_cast<Ints>(Lanes{static_cast<int>(value_of(lane))...});
}

// The vector whose lane i is value_of(i). It folds to a constant, which gcc does not manage with a loop over the lanes.
template <typename ValueOf> LW_INLINE Ints make_lanes(ValueOf value_of) {
    return make_lanes(value_of, std::make_integer_sequence<int, lanes>{});
}

// Transposes the 4 x 4 matrix of 32-bit values that four vectors have in each 128-bit segment.
LW_INLINE void transpose_segments(const Ints *src, Ints *dst) {
    const Ints low01 = LW_MM(unpacklo_epi32)(src[0], src[1]);
    const Ints low23 = LW_MM(unpacklo_epi32)(src[2], src[3]);
    const Ints high01 = LW_MM(unpackhi_epi32)(src[0], src[1]);
    const Ints high23 = LW_MM(unpackhi_epi32)(src[2], src[3]);
    dst[0] = LW_MM(unpacklo_epi64)(low01, low23);
    dst[1] = LW_MM(unpackhi_epi64)(low01, low23);
    dst[2] = LW_MM(unpacklo_epi64)(high01, high23);
    dst[3] = LW_MM(unpackhi_epi64)(high01, high23);
}

// Transposes a lanes x lanes matrix of 32-bit values. Row i of the result goes to dst[i * dst_stride].
[[maybe_unused]] LW_NOINLINE void transpose(const Ints *src, Ints *dst, int dst_stride) {
    // First within each 4 x 4 block.
    Ints rows[lanes];
    LW_UNROLL for (int i = 0; i < lanes; i += 4) {
        transpose_segments(src + i, rows + i);
    }
    // Then the blocks themselves.
    LW_UNROLL for (int i = 0; i < 4; i++) {
#ifdef __AVX512BW__
        const Ints even_top = even_segments(rows[i], rows[i + 4]);
        const Ints even_bottom = even_segments(rows[i + 8], rows[i + 12]);
        const Ints odd_top = odd_segments(rows[i], rows[i + 4]);
        const Ints odd_bottom = odd_segments(rows[i + 8], rows[i + 12]);
        dst[i * dst_stride] = even_segments(even_top, even_bottom);
        dst[(i + 4) * dst_stride] = even_segments(odd_top, odd_bottom);
        dst[(i + 8) * dst_stride] = odd_segments(even_top, even_bottom);
        dst[(i + 12) * dst_stride] = odd_segments(odd_top, odd_bottom);
#else
        dst[i * dst_stride] = even_segments(rows[i], rows[i + 4]);
        dst[(i + 4) * dst_stride] = odd_segments(rows[i], rows[i + 4]);
#endif
    }
}

// Lane i of the result is the sum of all lanes of values[i].
LW_INLINE Floats hsum_lanes(const Floats (&values)[lanes]) {
#ifdef __AVX512BW__
    const auto merge = [](Floats a, Floats b) { return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xdd); };
    const auto merge_segments = [](Floats a, Floats b) {
        return _mm512_shuffle_f32x4(a, b, 0x88) + _mm512_shuffle_f32x4(a, b, 0xdd);
    };
    Floats fours[4];
    LW_UNROLL for (int i = 0; i < 4; i++) {
        fours[i] = merge(merge(values[4 * i], values[4 * i + 1]), merge(values[4 * i + 2], values[4 * i + 3]));
    }
    return merge_segments(merge_segments(fours[0], fours[1]), merge_segments(fours[2], fours[3]));
#else
    return hsum_each(values);
#endif
}

// exp(x) for x <= 0, to within a millionth. Below -87, -inf included, it is exactly 0.
// It is 2^n * exp(r), where n = round(x / ln 2) and r = x - n ln 2. exp(r) is a Taylor series of degree 6.
LW_INLINE Floats vexp(Floats x) {
    const Floats rounder = splat(0x1.8p23f);  // adding it leaves the nearest integer in the lowest bits
    const Floats n_bits = fmadd(x, splat(1.44269504f), rounder);
    const Floats n = n_bits - rounder;
    const Floats r = fmadd(n, splat(2.12194440e-4f), fmadd(n, splat(-0.693359375f), x));  // ln 2 in two parts

    Floats series = splat(1.0f / 720);
    constexpr float coefficients[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    LW_UNROLL for (int i = 0; i < 6; i++) {
        series = fmadd(series, r, splat(coefficients[i]));
    }

    const Ints biased_exponent = LW_MM(add_epi32)(reinterpret_cast<Ints>(n_bits), LW_MM(set1_epi32)(127));
    const Ints two_to_n = LW_MM(slli_epi32)(biased_exponent, 23);
    return select_above(x, splat(-87), series * reinterpret_cast<Floats>(two_to_n), Floats{});
}

// tanh(x), to within a millionth. For x >= 0 it is (1 - t) / (1 + t), where t = exp(-2x).
LW_INLINE Floats vtanh(Floats x) {
    const Floats sign = LW_MM(and_ps)(x, splat(-0.0f));
    const Floats t = vexp(LW_MM(xor_ps)(x, sign) * -2);
    return LW_MM(or_ps)((1 - t) / (1 + t), sign);
}

}  // namespace
}  // namespace lw

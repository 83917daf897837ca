// The product of a tile's unit with one or two tokens: the activations are quantized to 8 bits, and the scales come last.
//
// An MMA adds up the four lanes that share a row, but their quarters have different scales. So B is block diagonal:
// columns 2t and 2t + 1 have two tokens at quarter t, and zeros at the others. Each lane gets back its own quarter's sums.
//
// A token's unit in shared memory: 256 quants | the scale of each 32 | their sum.
#pragma once

#include <cmath>

#include "tile.cuh"

namespace lw {

constexpr int int8_scales_offset = unit_weights;
constexpr int int8_sums_offset   = int8_scales_offset + unit_blocks*sizeof(float);
constexpr int int8_unit_bytes    = int8_sums_offset + unit_blocks*sizeof(float);
constexpr int int8_token_padding = 32;   // puts neighbouring tokens in different banks
constexpr int zero_bytes         = 128;  // that the lanes off the diagonal read

LW_INLINE float find_magnitude(float4 v) { return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))); }

// Adds the quants to `sum`.
LW_INLINE uint32_t quantize_four(float4 v, float inverse_scale, int & sum) {
    const int a = round_to_int(v.x*inverse_scale), b = round_to_int(v.y*inverse_scale);
    const int c = round_to_int(v.z*inverse_scale), d = round_to_int(v.w*inverse_scale);
    sum += a + b + c + d;
    return permute_bytes(permute_bytes(a, b, 0x40), permute_bytes(c, d, 0x40), 0x5410);
}

// Each lane has 8 consecutive values.
LW_INLINE void quantize_unit(uint8_t * unit, float4 low, float4 high) {
    float magnitude = fmaxf(find_magnitude(low), find_magnitude(high));
    magnitude = fmaxf(magnitude, shuffle_xor(magnitude, 1));
    magnitude = fmaxf(magnitude, shuffle_xor(magnitude, 2));
    const float inverse_scale = magnitude > 1e-30f ? 127/magnitude : 0.0f;
    int         sum           = 0;
    store(unit + 8*get_lane(), uint2{quantize_four(low, inverse_scale, sum), quantize_four(high, inverse_scale, sum)});
    sum = sum_lanes<4>(sum);
    if (get_lane() % 4 == 0) {
        store(unit + int8_scales_offset + get_lane()/4*sizeof(float), magnitude/127);
        store(unit + int8_sums_offset + get_lane()/4*sizeof(float), magnitude/127*sum);
    }
}

// A lane's sums over its quarters of two rows, for one or two tokens.
template <typename Format, int tokens> class Int8Product {
  public:
    using Weights = Format;

    // `units` holds the activations as [token][unit]. Tokens beyond `token_count` repeat the last.
    LW_INLINE Int8Product(const uint8_t * units, int token_stride, int token_count, const uint8_t * zeros, uint32_t lane) {
        const int  quarter = lane % 4, column = lane/4;
        const bool is_on_diagonal = column/2 == quarter;
        const auto locate_token   = [&](int token) { return units + take_min(token, token_count - 1)*token_stride; };
        const auto locate_quarter = [](int index) { return 16*Format::locate_run(index, 0); };
        quants_stride = is_on_diagonal ? int8_unit_bytes : 0;
        // The zeros are read from banks that neither token uses.
        quants = is_on_diagonal ? locate_token(column % 2) + locate_quarter(quarter) :
                                  zeros + (locate_quarter(column/2) + 16) % 32;
#pragma unroll
        for (int token = 0; token < tokens; token++) {
            factors[token] = locate_token(token) + locate_quarter(quarter)/64*sizeof(float2);
        }
    }

    LW_INLINE void add_unit(const Fragment<Format> & fragment, int unit) {
#pragma unroll
        for (int half = 0; half < Format::groups/2; half++) {
            const uint8_t * source  = quants + unit*quants_stride;
            const int4      dots[2] = {multiply_group(fragment, source, 2*half), multiply_group(fragment, source, 2*half + 1)};
#pragma unroll
            for (int token = 0; token < tokens; token++) {
                const uint8_t * own    = factors[token] + unit*int8_unit_bytes + half*sizeof(float2);
                const float2    scales = load<float2>(own + int8_scales_offset), sums = load<float2>(own + int8_sums_offset);
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    const float scale = i ? scales.y : scales.x, sum = i ? sums.y : sums.x;
                    add_group(upper[token], fragment.upper, 2*half + i, scale*(token ? dots[i].y : dots[i].x), sum);
                    add_group(lower[token], fragment.lower, 2*half + i, scale*(token ? dots[i].w : dots[i].z), sum);
                }
            }
        }
    }

    // Adds up the four quarters, in an MMA's order, and starts again from zero.
    LW_INLINE float4 take_sums() {
        float sums[2][2] = {};
#pragma unroll
        for (int token = 0; token < tokens; token++) {
            sums[0][token] = sum_lanes<4>(upper[token]);
            sums[1][token] = sum_lanes<4>(lower[token]);
            upper[token] = lower[token] = 0;
        }
        return {sums[0][0], sums[0][1], sums[1][0], sums[1][1]};
    }

  private:
    static LW_INLINE int4 multiply_group(const Fragment<Format> & fragment, const uint8_t * source, int group) {
        constexpr int group_runs = 4/Format::groups;
        const Format & a = fragment.upper, & b = fragment.lower;
        int4 dots{};
#pragma unroll
        for (int run = group*group_runs; run < (group + 1)*group_runs; run++) {
            const uint4 values = load<uint4>(source + 16*Format::locate_run(0, run));
            mma_int8(dots, {a.unpack(run, 0), a.unpack(run, 1)}, {b.unpack(run, 0), b.unpack(run, 1)}, {values.x, values.y});
            mma_int8(dots, {a.unpack(run, 2), a.unpack(run, 3)}, {b.unpack(run, 2), b.unpack(run, 3)}, {values.z, values.w});
        }
        return dots;
    }

    static LW_INLINE void add_group(float & sum, const Format & quarter, int group, float dot, float activations_sum) {
        sum += quarter.scales[group]*dot;
        if (Format::centre != 0) {
            sum -= quarter.mins[group]*activations_sum;
        }
    }

    const uint8_t * quants;
    const uint8_t * factors[tokens];
    int             quants_stride;
    float           upper[tokens] = {}, lower[tokens] = {};
};

}  // namespace lw

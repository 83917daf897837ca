// The product of a tile's unit with many tokens: the weights are dequantized to BF16 once, and summed in F32.
//
// A token's unit is 32 vectors of 8 BF16 values. They are swizzled within each 128 bytes, against bank conflicts.
#pragma once

#include "tile.cuh"

namespace lw {

constexpr int bf16_unit_bytes    = 2*unit_weights;
constexpr int bf16_token_padding = 16;  // puts neighbouring tokens in different banks

// Where the vector that starts with this activation is in its unit.
LW_INLINE int locate_vector(uint32_t activation) { return 2*activation ^ activation/64*32; }

LW_INLINE uint4 pack_activations(float4 low, float4 high) {
    return {pack_bf16(low.x, low.y), pack_bf16(low.z, low.w), pack_bf16(high.x, high.y), pack_bf16(high.z, high.w)};
}

// Two quants less their centre, exactly. A byte below 128 becomes the BF16 number 128 + byte when 0x43 is put above it.
// A signed byte is (128 + its low seven bits) - (128 + its sign bit's 128).
template <int centre> LW_INLINE uint32_t centre_quants(uint32_t quants, uint32_t selector) {
    constexpr uint32_t ones = 0x3F803F80, minus_ones = 0xBF80BF80, minus_offsets = (0xC300 + centre)*0x10001u;
    const uint32_t raised = permute_bytes(quants, 0x43434343, selector);
    return centre == 0 ? fma_bf16(raised & 0xFF80FF80, minus_ones, raised & 0xFF7FFF7F) : fma_bf16(raised, ones, minus_offsets);
}

// Four weights, as two pairs. Centring the quants makes it cheap to round the scale and the min to BF16.
template <typename Format> LW_INLINE uint2 dequantize(const Format & quarter, int run, int word) {
    const int      group  = run*Format::groups/4;
    const float    bias   = Format::centre*quarter.scales[group] - quarter.mins[group];
    const uint32_t scales = pack_bf16(quarter.scales[group], quarter.scales[group]);
    const uint32_t biases = pack_bf16(bias, bias);
    const uint32_t quants = quarter.unpack(run, word);
    return {fma_bf16(centre_quants<Format::centre>(quants, 0x4140), scales, biases),
            fma_bf16(centre_quants<Format::centre>(quants, 0x4342), scales, biases)};
}

// Adds the products of some tiles with `groups` groups of 8 tokens.
// `activations` is the unit of this lane's token in the first group.
template <int groups, typename Format, int tiles, int max_groups>
LW_INLINE void multiply_in_bf16(const Fragment<Format> (&fragments)[tiles], const uint8_t * activations, int group_stride,
                                uint32_t lane, float4 (&sums)[tiles][max_groups]) {
#pragma unroll
    for (int vector = 0; vector < 8; vector++) {
        const int offset = locate_vector(16*Format::locate_run(lane % 4, vector/2) + vector % 2*8);
        uint2 upper[tiles][2], lower[tiles][2];
#pragma unroll
        for (int i = 0; i < 2*tiles; i++) {
            upper[i/2][i % 2] = dequantize(fragments[i/2].upper, vector/2, vector % 2*2 + i % 2);
            lower[i/2][i % 2] = dequantize(fragments[i/2].lower, vector/2, vector % 2*2 + i % 2);
        }
#pragma unroll
        for (int group = 0; group < groups; group++) {
            const uint4 values = load<uint4>(activations + group*group_stride + offset);
#pragma unroll
            for (int tile = 0; tile < tiles; tile++) {
                mma_bf16(sums[tile][group], upper[tile][0], lower[tile][0], {values.x, values.y});
                mma_bf16(sums[tile][group], upper[tile][1], lower[tile][1], {values.z, values.w});
            }
        }
    }
}

// A lane's sums for two rows and two of up to 8 tokens. It has the interface of Int8Product.
template <typename Format> class Bf16Product {
  public:
    LW_INLINE Bf16Product(const uint8_t * units, int token_stride, int token_count, const uint8_t *, uint32_t lane) :
        activations(units + take_min<int>(lane/4, token_count - 1)*token_stride), lane(lane) {}

    LW_INLINE void add_unit(const Fragment<Format> & fragment, int unit) {
        multiply_in_bf16<1, Format, 1>({fragment}, activations + unit*bf16_unit_bytes, 0, lane, sums);
    }

    template <typename Write> LW_INLINE void take_sums(Write write) {
        const int token = get_lane() % 4*2, row = get_lane()/4;
        write(token, row, sums[0][0].x);
        write(token + 1, row, sums[0][0].y);
        write(token, row + half_tile_rows, sums[0][0].z);
        write(token + 1, row + half_tile_rows, sums[0][0].w);
        sums[0][0] = {};
    }

  private:
    const uint8_t * activations;
    uint32_t        lane;
    float4          sums[1][1] = {};
};

}  // namespace lw

// The product of a tile's unit with many tokens: the weights are dequantized to BF16 once, and summed in F32.
//
// A token's unit in shared memory is 32 vectors of 8 BF16 values, in the order in which the lanes read them.
#pragma once

#include "tile.cuh"

namespace lw {

constexpr int bf16_unit_bytes = 2*unit_weights;

// Which 8 activations of a unit go to this vector.
template <typename Format> LW_INLINE int locate_activations(int vector) {
    return 16*Format::locate_run(vector % 4, vector/8) + vector/4 % 2*8;
}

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

// Adds the products with `groups` groups of 8 tokens. `activations` is the unit of this lane's token in the first group.
template <int groups, typename Format>
LW_INLINE void multiply_in_bf16(const Fragment<Format> & fragment, const uint8_t * activations, int group_stride, float4 * sums) {
#pragma unroll
    for (int vector = 0; vector < 8; vector++) {
        const int   run = vector/2, word = vector % 2*2;
        const uint2 uppers[2] = {dequantize(fragment.upper, run, word), dequantize(fragment.upper, run, word + 1)};
        const uint2 lowers[2] = {dequantize(fragment.lower, run, word), dequantize(fragment.lower, run, word + 1)};
#pragma unroll
        for (int group = 0; group < groups; group++) {
            const uint4 values = load<uint4>(activations + group*group_stride + 16*(4*vector + get_lane() % 4));
            mma_bf16(sums[group], uppers[0], lowers[0], {values.x, values.y});
            mma_bf16(sums[group], uppers[1], lowers[1], {values.z, values.w});
        }
    }
}

}  // namespace lw

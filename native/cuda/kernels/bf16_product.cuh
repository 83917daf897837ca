// The product of a tile's unit with many tokens: the weights are dequantized to BF16 once, and summed in F32.
//
// Step s multiplies word s % 4 of run s/4 of each quarter. The activations are stored in that order, as four panels.
#pragma once

#include "tile.cuh"
#include "warpgroup.cuh"

namespace lw {

constexpr int bf16_unit_bytes = 2*unit_weights;
constexpr int unit_panels     = bf16_unit_bytes/panel_column_bytes;

// Vector `index` of the 32 of a unit. Values from `count` on are zeros.
template <typename Format> LW_INLINE uint4 pack_activations(const float * unit, int count, int index) {
    const auto pack_pair = [&](int quarter) {
        const int    k      = 16*Format::locate_run(quarter, index/8) + index % 8*2;
        const float2 values = k < count ? load<float2>(unit + k) : float2{};
        return pack_bf16(values.x, values.y);
    };
    return {pack_pair(0), pack_pair(1), pack_pair(2), pack_pair(3)};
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

// Adds the product of one run of each quarter with its panel.
template <int groups, typename Format>
LW_INLINE void multiply_panel(float4 (&sums)[max_groups], const Fragment<Format> & fragment, int run, const uint8_t * panel) {
    const auto get_step = [&](int word) {
        return StepWeights{dequantize(fragment.upper, run, word), dequantize(fragment.lower, run, word)};
    };
#pragma unroll
    for (int step = 0; step < panel_steps; step += 2) {
        multiply_two_steps<groups>(sums, {get_step(step), get_step(step + 1)}, panel, step);
    }
}

}  // namespace lw

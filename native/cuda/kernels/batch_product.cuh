// The product of a tile's unit with up to 8 tokens, one in each of an MMA's columns. The activations are int8_product.cuh's.
//
// An MMA multiplies one block, and its sums are scaled at once. One more MMA multiplies the mins with the blocks' sums.
#pragma once

#include "int8_product.cuh"
#include "slices.cuh"

namespace lw {

constexpr int batch_token_padding = 16;  // puts all 8 tokens in different banks

// A lane's sums for two rows and two tokens. It has the interface of Int8Product.
template <typename Format> class BatchProduct {
  public:
    using Weights = Slice<Format>;

    LW_INLINE BatchProduct(const uint8_t * units, int token_stride, int token_count, const uint8_t *, uint32_t lane) {
        const auto locate_token = [&](int token) { return units + take_min(token, token_count - 1)*token_stride; };
        quants     = locate_token(lane % 8) + lane/8*16;
        block_sums = locate_token(lane/4) + int8_sums_offset + lane % 4*sizeof(float2);
        scales[0]  = locate_token(lane % 4*2) + int8_scales_offset;
        scales[1]  = locate_token(lane % 4*2 + 1) + int8_scales_offset;
    }

    LW_INLINE void add_unit(const Fragment<Weights> & fragment, int unit) {
        const Weights & upper = fragment.upper, & lower = fragment.lower;
        const int       start = unit*int8_unit_bytes;
        const auto      even  = load<BlockScales>(scales[0] + start), odd = load<BlockScales>(scales[1] + start);
        float4          unit_sums{};
#pragma unroll
        for (int pair = 0; pair < unit_blocks/2; pair++) {
            const uint4 runs = load_matrices(quants + start + 64*pair);
#pragma unroll
            for (int block = 2*pair; block < 2*pair + 2; block++) {
                const int4 dots = multiply_block(fragment, block, block % 2 ? uint2{runs.z, runs.w} : uint2{runs.x, runs.y});
                unit_sums.x += upper.get_scale(block)*even.values[block]*dots.x;
                unit_sums.y += upper.get_scale(block)*odd.values[block]*dots.y;
                unit_sums.z += lower.get_scale(block)*even.values[block]*dots.z;
                unit_sums.w += lower.get_scale(block)*odd.values[block]*dots.w;
            }
        }
        add_rows(unit_sums, upper.factor, lower.factor);
        if constexpr (Weights::has_mins) {
            float4 products{};
            mma_tf32(products, upper.mins, lower.mins, load<float2>(block_sums + start));
            add_rows(products, -upper.min_factor, -lower.min_factor);
        }
    }

    LW_INLINE float4 take_sums() {
        const float4 taken = sums;
        sums = {};
        return taken;
    }

  private:
    struct alignas(16) BlockScales {
        float values[unit_blocks];
    };

    // The block's dot products, times their multipliers.
    static LW_INLINE int4 multiply_block(const Fragment<Weights> & fragment, int block, uint2 activations) {
        const Weights & upper = fragment.upper, & lower = fragment.lower;
        int4            total{};
#pragma unroll
        for (int run = 2*block; run < 2*block + 2; run += Weights::multiplier_runs) {
            int4 dots{};
            if constexpr (Weights::multiplier_runs == 2) {
                const auto unpack_block = [&](const Weights & row) { return uint2{row.unpack(run), row.unpack(run + 1)}; };
                mma_int8(dots, unpack_block(upper), unpack_block(lower), activations);
            } else {
                mma_half_int8(dots, upper.unpack(run), lower.unpack(run), run % 2 ? activations.y : activations.x);
            }
            const int a = upper.get_multiplier(run), b = lower.get_multiplier(run);
            total = {total.x + a*dots.x, total.y + a*dots.y, total.z + b*dots.z, total.w + b*dots.w};
        }
        return total;
    }

    LW_INLINE void add_rows(float4 values, float upper_factor, float lower_factor) {
        sums = {sums.x + upper_factor*values.x, sums.y + upper_factor*values.y,
                sums.z + lower_factor*values.z, sums.w + lower_factor*values.w};
    }

    const uint8_t * quants;
    const uint8_t * block_sums;
    const uint8_t * scales[2];
    float4          sums = {};
};

}  // namespace lw

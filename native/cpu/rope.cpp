// GGML_OP_ROPE in F32: rotary position embedding (RoPE), without YaRN.
//
// Formula: result[i] = magnitude * (x[i] * cos(angle[i]) + x[partner of i] * sin(angle[i])), where
//   angle[i] = position * the frequency of i's pair, negated for the first value of the pair
// A pair is two neighbours, or in NeoX's layout one value from each half of the rotated dimensions.
//
// The sines are computed here, since each system's C library rounds them differently. The 8-bit activations of the next
// matmuls would magnify that, and a model's logits would differ between Linux and Windows.
//
// Layout: ggml's own, [head size, heads, positions, sequences]. The result may lie where x does.
//
// Loop nest:
//   for each head of this thread's share
//     at a new position, compute the cosines and sines
//     for each two vectors of the rotated dimensions
//
// Registers: 2 vectors of values, and their cosines and sines.
#include <algorithm>
#include <cmath>

#include "columns.h"
#include "operations.h"
#include "simd.h"

namespace lw {
namespace {

constexpr int max_dimensions = 512;

// In the order of ggml's op_params.
struct RopeParams {
    int32_t unused, dimensions, mode, truncation, trained_context;
    float base, frequency_scale, yarn_factor, magnitude, beta_fast, beta_slow;
    int32_t sections[4];
    int32_t first_dimension;
};

// The angle is reduced to [-pi, pi], where Taylor series of degree 20 and 21 are good to a millionth.
LW_INLINE void compute_cos_sin(Floats angle, Floats &cosine, Floats &sine) {
    const Floats rounder = splat(0x1.8p23f);
    const Floats turns = fmadd(angle, splat(0.159154943f), rounder) - rounder;
    const Floats x = fmadd(turns, splat(1.74845560e-7f), fmadd(turns, splat(-6.28318548f), angle));  // 2 pi in two parts
    const Floats square = x * x;
    cosine = sine = splat(1);
    LW_UNROLL for (int degree = 20; degree > 0; degree -= 2) {
        cosine = fmadd(square * (-1.0f / (degree * (degree - 1))), cosine, splat(1));
        sine = fmadd(square * (-1.0f / (degree * (degree + 1))), sine, splat(1));
    }
    sine *= x;
}

class Rotation {
  public:
    explicit Rotation(const ggml_tensor *node)
        : params(load<RopeParams>(node->op_params)), is_neox(params.mode == GGML_ROPE_TYPE_NEOX) {
        const float *divisors = node->src[2] ? static_cast<const float *>(node->src[2]->data) : nullptr;
        const int pairs = params.dimensions / 2;
        const double ratio = std::pow(double{params.base}, -1.0 / pairs);
        double scaled = params.frequency_scale;
        for (int pair = 0; pair < pairs; pair++, scaled *= ratio) {
            const float frequency = static_cast<float>(scaled) / (divisors ? divisors[pair] : 1);
            frequencies[is_neox ? pair : 2 * pair] = -frequency;
            frequencies[is_neox ? pair + pairs : 2 * pair + 1] = frequency;
        }
    }

    void turn_to(int32_t position) {
        for (int i = 0; i < params.dimensions; i += lanes) {
            Floats cosine, sine;
            compute_cos_sin(load<Floats>(frequencies + i) * static_cast<float>(position), cosine, sine);
            store(cosines + i, cosine * params.magnitude);
            store(sines + i, sine * params.magnitude);
        }
    }

    void rotate_head(const float *src, float *dst, int64_t head_size) const {
        const auto rotate = [&](int i, Floats values, Floats partners) {
            store(dst + i, fmadd(values, load<Floats>(cosines + i), partners * load<Floats>(sines + i)));
        };
        const int half = params.dimensions / 2;
        for (int i = 0; i < half; i += lanes) {
            const Floats low = load<Floats>(src + i);
            const Floats high = load<Floats>(src + i + half);
            rotate(i, low, is_neox ? high : swap_neighbours(low));
            rotate(i + half, high, is_neox ? low : swap_neighbours(high));
        }
        std::memmove(dst + params.dimensions, src + params.dimensions, (head_size - params.dimensions) * sizeof(float));
    }

  private:
    static LW_INLINE Floats swap_neighbours(Floats values) { return LW_MM(permute_ps)(values, 0xb1); }

    const RopeParams params;
    const bool is_neox;
    float frequencies[max_dimensions], cosines[max_dimensions], sines[max_dimensions];
};

}  // namespace

// It needs no work buffer, but 0 would decline the node.
size_t rope_work_size(const ggml_tensor *node, int) {
    const auto params = load<RopeParams>(node->op_params);
    const ggml_tensor *input = node->src[0];
    return input->type == GGML_TYPE_F32 && input->nb[0] == sizeof(float) && node->nb[0] == sizeof(float) &&
           (params.mode == GGML_ROPE_TYPE_NORMAL || params.mode == GGML_ROPE_TYPE_NEOX) &&
           params.yarn_factor == 0 && params.first_dimension == 0 &&
           params.dimensions % (2 * lanes) == 0 && params.dimensions <= std::min<int64_t>(max_dimensions, node->ne[0]);
}

void compute_rope(const ggml_compute_params *params, ggml_tensor *node) {
    const int32_t *positions = static_cast<const int32_t *>(node->src[1]->data);
    const int64_t heads = node->ne[1];
    const int64_t end = ggml_nrows(node) * (params->ith + 1) / params->nth;
    Rotation rotation(node);
    for (int64_t row = ggml_nrows(node) * params->ith / params->nth; row < end;) {
        rotation.turn_to(positions[row / heads % node->ne[2]]);
        const float *src = get_column(node->src[0], row);
        float *dst = get_column(node, row);
        for (const int64_t next_position = std::min(end, (row / heads + 1) * heads); row < next_position; row++) {
            rotation.rotate_head(src, dst, node->ne[0]);
            src += node->src[0]->nb[1] / sizeof(float);
            dst += node->nb[1] / sizeof(float);
        }
    }
}

}  // namespace lw

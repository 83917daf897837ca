// GGML_OP_RMS_NORM together with the GGML_OP_MUL by its weights, which upstream fuses with it.
//
// Formula: y = x / sqrt(mean of x^2 + epsilon) * weights. The squares are summed in double precision, as upstream's
// are, but it adds them one at a time.
//
// Layout: a column of x is one token, or one head. Each thread takes consecutive columns, as it does when a matmul
// then quantizes them, so that they are still in its cache.
//
// Loop nest:
//   for each column of this thread's share
//     for each 16 values:   sums += x^2
//     for each vector:      y = x * scale * weights
//
// Registers: 4 sums of 4 doubles in every variant, so that all variants give the same result.
#include <cmath>

#include "columns.h"
#include "operations.h"
#include "simd.h"

namespace lw {
namespace {

constexpr int step_values = 16;

double sum_squares(const float *values, int64_t size) {
    __m256d sums[step_values / 4] = {};
    for (int64_t first = 0; first < size; first += step_values) {
        LW_UNROLL for (int i = 0; i < step_values / 4; i++) {
            const __m128 four = load<__m128>(values + first + 4 * i);
            sums[i] += _mm256_cvtps_pd(four * four);
        }
    }
    const __m256d total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return (total[0] + total[1]) + (total[2] + total[3]);
}

}  // namespace

bool supports_scaled_norm(const ggml_tensor *norm, const ggml_tensor *weights, const ggml_tensor *product) {
    const ggml_tensor *input = norm->src[0];
    return input->ne[0] % step_values == 0 && ggml_nrows(weights) == 1 && ggml_are_same_shape(input, product) &&
           input->nb[0] == sizeof(float) && product->nb[0] == sizeof(float);
}

void compute_scaled_norm(const ggml_compute_params *params, const ggml_tensor *norm, const ggml_tensor *weights,
                         ggml_tensor *product) {
    const int64_t size = product->ne[0];
    const int64_t count = ggml_nrows(product);
    const float epsilon = ggml_get_op_params_f32(norm, 0);
    const float *factors = static_cast<const float *>(weights->data);
    for (int64_t i = count * params->ith / params->nth; i < count * (params->ith + 1) / params->nth; i++) {
        const float *src = get_column(norm->src[0], i);
        float *dst = get_column(product, i);
        const float scale = 1 / std::sqrt(static_cast<float>(sum_squares(src, size) / size) + epsilon);
        for (int64_t first = 0; first < size; first += lanes) {
            store(dst + first, load<Floats>(src + first) * scale * load<Floats>(factors + first));
        }
    }
}

}  // namespace lw

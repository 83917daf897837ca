// The ops behind kernels.h. A work size is in bytes, and is 0 for a node that the op does not support.
#pragma once

#include <cstddef>

#include "ggml-cpu-impl.h"

namespace lw {

bool supports_weights(const ggml_tensor *node);
size_t mul_mat_work_size(const ggml_tensor *node, int threads);
void compute_mul_mat(const ggml_compute_params *params, ggml_tensor *node);
size_t mul_mat_id_work_size(const ggml_tensor *node, int threads);
void compute_mul_mat_id(const ggml_compute_params *params, ggml_tensor *node);

size_t mul_mat_bf16_work_size(const ggml_tensor *node, int threads);
void compute_mul_mat_bf16(const ggml_compute_params *params, ggml_tensor *node);

size_t hadamard_work_size(const ggml_tensor *node, int threads);
void compute_hadamard(const ggml_compute_params *params, ggml_tensor *node);

size_t rope_work_size(const ggml_tensor *node, int threads);
void compute_rope(const ggml_compute_params *params, ggml_tensor *node);

bool supports_scaled_norm(const ggml_tensor *norm, const ggml_tensor *weights, const ggml_tensor *product);
void compute_scaled_norm(const ggml_compute_params *params, const ggml_tensor *norm, const ggml_tensor *weights,
                         ggml_tensor *product);

size_t flash_attn_work_size(const ggml_tensor *node, int threads);
void compute_flash_attn(const ggml_compute_params *params, ggml_tensor *node);

}  // namespace lw

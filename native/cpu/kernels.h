// Our kernels for x86 CPUs with AVX2 or AVX-512, as cpu-kernels.patch calls them from ggml's CPU backend.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_compute_params;
struct ggml_tensor;

// Whether the weights of this matmul are taken here. They must then keep their GGUF layout, and not be repacked.
bool lw_kernels_take_weights(const struct ggml_tensor *node);

// The bytes of ggml's work buffer that `node` needs, or 0 if it is left to upstream.
size_t lw_kernels_work_size(const struct ggml_tensor *node, int threads);

// Every thread calls this. False means that the node is left to upstream.
bool lw_kernels_compute(const struct ggml_compute_params *params, struct ggml_tensor *node);

// The same for an RMS norm and its `product` with `weights`, all in F32, which upstream is about to fuse.
bool lw_kernels_compute_scaled_norm(const struct ggml_compute_params *params, const struct ggml_tensor *norm,
                                    const struct ggml_tensor *weights, struct ggml_tensor *product);

#ifdef __cplusplus
}
#endif

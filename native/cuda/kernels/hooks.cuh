// What upstream's CUDA backend calls.
#pragma once

#include "../common.cuh"

// Computes the nodes from `first` on that one of our kernels takes, and returns their number. 0 leaves them to upstream.
int ggml_cuda_lw_compute(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first);

// Moves nodes next to each other, so that one kernel can take them. The graph's memory is not yet allocated.
void ggml_cuda_lw_reorder(const ggml_backend_cuda_context & ctx, ggml_cgraph * graph);

// The patterns in ggml's graph that our kernels take.
#pragma once

#include "graph.h"

namespace lw {

enum class Kernel { none, gemv, grouped_gemm, rope_and_store, attention };

// Each runs the pattern that starts at the cursor, and moves the cursor past it. Kernel::none means that nothing was done.
Kernel run_matmul_nodes(Gpu & gpu, Cursor & cursor);
Kernel run_rope_nodes(Gpu & gpu, Cursor & cursor);
Kernel run_attention_node(Gpu & gpu, Cursor & cursor);

inline Kernel run_nodes(Gpu & gpu, Cursor & cursor) {
    for (const auto run : {run_matmul_nodes, run_rope_nodes, run_attention_node}) {
        Cursor trial = cursor;
        if (const Kernel kernel = run(gpu, trial); kernel != Kernel::none) {
            cursor = trial;
            return kernel;
        }
    }
    return Kernel::none;
}

inline const char * get_name(Kernel kernel) {
    const char * const names[] = {"none", "gemv", "grouped_gemm", "rope_and_store", "attention"};
    return names[int(kernel)];
}

// Moves the matmuls that share an input, such as those of Q, K and V, next to each other.
void gather_matmuls(ggml_cgraph * graph);

}  // namespace lw

// The weights that our matmuls read.
#pragma once

#include <optional>

#include "graph.h"

namespace lw {

// Empty for a type without a kernel.
std::optional<WeightType> find_weight_type(const ggml_tensor * weights);

// Whether they are a model's, which no kernel writes.
bool is_constant(const ggml_tensor * weights);

}  // namespace lw

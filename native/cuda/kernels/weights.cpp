#include "weights.h"

#include "ggml-backend.h"

namespace lw {

std::optional<WeightType> find_weight_type(const ggml_tensor * weights) {
    switch (weights->type) {
        case GGML_TYPE_Q4_0:  return WeightType::q4_0;
        case GGML_TYPE_Q8_0:  return WeightType::q8_0;
        case GGML_TYPE_Q4_K:  return WeightType::q4_K;
        case GGML_TYPE_Q5_K:  return WeightType::q5_K;
        case GGML_TYPE_Q6_K:  return WeightType::q6_K;
        case GGML_TYPE_MXFP4: return WeightType::mxfp4;
        default:              return std::nullopt;
    }
}

bool is_constant(const ggml_tensor * weights) {
    return weights->op == GGML_OP_NONE && weights->buffer &&
        ggml_backend_buffer_get_usage(weights->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

}  // namespace lw

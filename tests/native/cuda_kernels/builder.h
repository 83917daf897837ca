// Builds a test's graph, with seeded values in its leaves. The reference gets the same weights, dequantized.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "test_gpu.h"

class Builder {
  public:
    using Shape = std::vector<int64_t>;

    Builder(TestGpu & gpu, bool is_reference) : gpu(gpu), is_reference(is_reference) {}

    // F32 or F16, from a normal distribution.
    ggml_tensor * add_values(const Shape & shape, ggml_type type = GGML_TYPE_F32) {
        ggml_tensor * tensor = add_leaf(type, shape);
        ggml_quantize_chunk(type, draw(tensor, 1).data(), tensor->data, 0, ggml_nrows(tensor), shape[0], nullptr);
        return tensor;
    }

    // Each 16 weights have a size and a mean of their own, so that a wrong scale or min shows.
    ggml_tensor * add_weights(ggml_type type, const Shape & shape) {
        ggml_tensor *      quantized = add_leaf(type, shape);
        std::vector<float> values    = draw(quantized, 1/std::sqrt(float(shape[0])));
        for (size_t i = 0; i < values.size(); i++) {
            values[i] = (values[i] + values[i | 15]/2)*(0.4f + i/16*7 % 11/10.0f);
        }
        ggml_quantize_chunk(type, values.data(), quantized->data, 0, ggml_nrows(quantized), shape[0], nullptr);
        ggml_backend_buffer_set_usage(quantized->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        if (!is_reference) {
            return quantized;
        }
        ggml_tensor * plain = add_leaf(GGML_TYPE_F32, shape);
        ggml_get_type_traits(type)->to_float(quantized->data, static_cast<float *>(plain->data), values.size());
        return plain;
    }

    template <typename T> ggml_tensor * add_filled(ggml_type type, const Shape & shape, const std::function<T(int)> & value_at) {
        ggml_tensor * tensor = add_leaf(type, shape);
        for (int i = 0; i < ggml_nelements(tensor); i++) {
            static_cast<T *>(tensor->data)[i] = value_at(i);
        }
        return tensor;
    }

    // Fixes the order of the nodes, as llama.cpp does.
    ggml_tensor * expand(ggml_tensor * node) {
        ggml_build_forward_expand(graph, node);
        return node;
    }

    // The test compares this tensor.
    void keep(ggml_tensor * node) {
        ggml_set_output(node);
        kept.push_back(expand(node));
    }

    ggml_context_ptr           owner{ggml_init({4 << 20, nullptr, true})};
    ggml_context *             ctx   = owner.get();
    ggml_cgraph *              graph = ggml_new_graph(ctx);
    std::vector<ggml_tensor *> kept;
    std::mt19937               generator{1};

  private:
    ggml_tensor * add_leaf(ggml_type type, const Shape & shape) {
        ggml_tensor * tensor = ggml_new_tensor(ctx, type, shape.size(), shape.data());
        memory.push_back(gpu.allocate(ggml_nbytes(tensor)));
        buffers.emplace_back(ggml_backend_cpu_buffer_from_ptr(memory.back().get(), ggml_nbytes(tensor)));
        ggml_backend_tensor_alloc(buffers.back().get(), tensor, memory.back().get());
        return tensor;
    }

    std::vector<float> draw(const ggml_tensor * tensor, float deviation) {
        std::normal_distribution<float> normal(0, deviation);
        std::vector<float>              values(ggml_nelements(tensor));
        for (float & value : values) {
            value = normal(generator);
        }
        return values;
    }

    TestGpu &                            gpu;
    const bool                           is_reference;
    std::vector<std::shared_ptr<void>>   memory;
    std::vector<ggml_backend_buffer_ptr> buffers;
};

struct Case {
    std::string                    name;
    std::string                    trace;  // what must run: our kernels by their names, and upstream's ops in capitals
    std::function<void(Builder &)> build;
    size_t                         shared_kib = 0;  // of an SM, if the GPU is to have less than it does
    bool                           is_full    = false;
};

void add_matmul_cases(std::vector<Case> & cases);
void add_expert_cases(std::vector<Case> & cases);
void add_attention_cases(std::vector<Case> & cases);

constexpr ggml_type weight_types[] = {GGML_TYPE_Q4_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K,
                                      GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_MXFP4};

template <typename... Numbers> std::string name_case(std::string name, Numbers... numbers) {
    return (name + ... + ("-" + std::to_string(numbers)));
}

inline ggml_tensor * add_norm(Builder & b, ggml_tensor * input) {
    return ggml_mul(b.ctx, ggml_rms_norm(b.ctx, input, 0.1f), b.add_values({input->ne[0]}));
}

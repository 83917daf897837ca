// MoE layers, in decode and in prefill.
#include "builder.h"

namespace {

struct Layer {
    ggml_type type;
    int       width, hidden;
    int       tokens;
    bool      has_biases = false;  // and gpt-oss's activation
    bool      has_skips  = false;
    int       experts    = 6;
    int       slots      = 3;
};

// A view, as top-k gives. Expert 0 is busy, the last one is idle, and a token may have one twice.
ggml_tensor * add_ids(Builder & b, const Layer & layer) {
    ggml_tensor * ranks = b.add_filled<int32_t>(GGML_TYPE_I32, {layer.experts, layer.tokens}, [&](int i) {
        const int id = b.generator() % (layer.experts - 1);
        return i % layer.experts == 0 ? 0 : layer.has_skips && i % 5 == 1 ? -1 : id;
    });
    return ggml_view_2d(b.ctx, ranks, layer.slots, layer.tokens, ranks->nb[1], 0);
}

void build_layer(Builder & b, const Layer & layer) {
    ggml_tensor * ids      = add_ids(b, layer);
    const auto    multiply = [&](ggml_tensor * input, int rows) {
        ggml_tensor * result = ggml_mul_mat_id(b.ctx, b.add_weights(layer.type, {input->ne[0], rows, layer.experts}), input, ids);
        return layer.has_biases ? ggml_add_id(b.ctx, result, b.add_values({rows, layer.experts}), ids) : result;
    };
    ggml_tensor * input = b.add_values({layer.width, 1, layer.tokens});
    ggml_tensor * gate  = multiply(input, layer.hidden);
    ggml_tensor * up    = multiply(input, layer.hidden);
    ggml_tensor * inner = layer.has_biases ? ggml_swiglu_oai(b.ctx, gate, up, 1.702f, 1.5f) : ggml_swiglu_split(b.ctx, gate, up);
    b.keep(inner);
    if (layer.hidden % 64 == 0) {
        b.keep(multiply(inner, 37));
    }
}

Case make_case(const Layer & layer) {
    const std::string kernel = layer.tokens <= 8 ? "gemv" : "grouped_gemm";
    return {name_case(std::string("experts-") + ggml_type_name(layer.type), layer.width, layer.hidden, layer.tokens,
                      layer.has_biases, layer.has_skips, layer.experts),
            layer.hidden % 64 == 0 ? kernel + " " + kernel : kernel, [=](Builder & b) { build_layer(b, layer); }};
}

}  // namespace

void add_expert_cases(std::vector<Case> & cases) {
    for (const ggml_type type : weight_types) {
        for (const int tokens : {1, 9}) {
            cases.push_back(make_case({type, 768, 256, tokens}));
        }
        cases.push_back(make_case({type, 512, 21, 70}));
    }
    for (const int tokens : {2, 8, 50}) {
        cases.push_back(make_case({GGML_TYPE_MXFP4, 320, 64, tokens, true, false}));
        cases.push_back(make_case({GGML_TYPE_Q8_0, 192, 64, tokens, true, true}));
    }
    cases.push_back(make_case({GGML_TYPE_Q4_0, 64, 16, 150, false, false, 200, 8}));
    // The busy expert has several batches, of 128 columns at most, and of fewer with Ampere's shared memory.
    for (const int tokens : {50, 60, 75, 200}) {
        cases.push_back(make_case({GGML_TYPE_Q6_K, 512, 20, tokens}));
    }
    Case small = make_case({GGML_TYPE_Q8_0, 512, 20, 200});
    cases.push_back({"experts-small-batches", small.trace, small.build, 164});

    Case full = make_case({GGML_TYPE_Q4_K, 256, 32, 20});
    cases.push_back({"experts-no-memory", "MUL_MAT_ID MUL_MAT_ID GLU", full.build, 0, true});
}

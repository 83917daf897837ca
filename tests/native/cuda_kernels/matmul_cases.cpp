// Dense matmuls: each format and size, each fusion, and graphs that look like a fusion but are none.
#include "builder.h"

namespace {

constexpr int width = 512, hidden = 100;

ggml_tensor * multiply(Builder & b, ggml_tensor * input, int rows, ggml_type type = GGML_TYPE_Q4_K) {
    return ggml_mul_mat(b.ctx, b.add_weights(type, {input->ne[0], rows}), input);
}

ggml_tensor * add_bias(Builder & b, ggml_tensor * input) {
    return ggml_add(b.ctx, input, b.add_values({input->ne[0]}));
}

void add_sizes(std::vector<Case> & cases, ggml_type type) {
    struct Size {
        int k, rows, tokens;
    };
    std::vector<Size> sizes = {{256, 16, 1}, {768, 17, 2}, {2048, 203, 3}, {4352, 90, 8}, {256, 2900, 5}};
    if (ggml_blck_size(type) == 32) {
        sizes.insert(sizes.end(), {{64, 33, 1}, {576, 47, 7}, {2880, 40, 4}});
    }
    for (const Size size : sizes) {
        cases.push_back({name_case(std::string("matmul-") + ggml_type_name(type), size.k, size.rows, size.tokens), "gemv",
                         [=](Builder & b) { b.keep(multiply(b, b.add_values({size.k, size.tokens}), size.rows, type)); }});
    }
}

// The activations do not fit in shared memory, as on Ampere's small GPUs or with long rows.
void add_slabs(std::vector<Case> & cases) {
    for (const auto & [tokens, shared_kib] : {std::pair<int, size_t>{8, 228}, {4, 100}, {1, 50}}) {
        const auto build = [tokens = tokens](Builder & b) {
            b.keep(multiply(b, add_norm(b, b.add_values({14336, tokens})), 180, GGML_TYPE_Q6_K));
        };
        cases.push_back({name_case("matmul-slabs", tokens), "gemv", build, shared_kib});
    }
    const auto build = [](Builder & b) { b.keep(multiply(b, b.add_values({4096, 8}), 1500, GGML_TYPE_Q8_0)); };
    cases.push_back({"matmul-slabs-rounds", "gemv", build, 100});
    cases.push_back({"matmul-no-shared-memory", "MUL_MAT", build, 32});
}

void add_fusions(std::vector<Case> & cases, int tokens) {
    cases.push_back({name_case("matmul-residual", tokens), "SCALE gemv", [=](Builder & b) {
        ggml_tensor * residual = b.expand(ggml_scale(b.ctx, b.add_values({hidden, tokens}), 2));
        b.keep(ggml_add(b.ctx, residual, add_bias(b, multiply(b, b.add_values({width, tokens}), hidden))));
    }});
    cases.push_back({name_case("matmul-three-types", tokens), "gemv SQR SQR SQR", [=](Builder & b) {
        ggml_tensor * input = add_norm(b, b.add_values({width, tokens}));
        b.keep(ggml_sqr(b.ctx, add_bias(b, multiply(b, input, 200))));
        b.keep(ggml_sqr(b.ctx, multiply(b, input, 40, GGML_TYPE_Q8_0)));
        b.keep(ggml_sqr(b.ctx, add_bias(b, multiply(b, input, 50, GGML_TYPE_Q6_K))));
    }});
    for (const ggml_glu_op op : {GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_REGLU}) {
        const char * trace = op == GGML_GLU_OP_REGLU ? "gemv GLU" : "gemv";
        cases.push_back({name_case("matmul-glu", op, tokens), trace, [=](Builder & b) {
            ggml_tensor * input = add_norm(b, b.add_values({width, tokens}));
            ggml_tensor * up    = b.expand(add_bias(b, multiply(b, input, hidden)));
            b.keep(ggml_glu_split(b.ctx, multiply(b, input, hidden), up, op));
        }});
    }
    for (const ggml_type type : weight_types) {
        cases.push_back({name_case(std::string("matmul-ffn-") + ggml_type_name(type), tokens), "gemv gemv", [=](Builder & b) {
            ggml_tensor * residual = b.add_values({256, tokens});
            ggml_tensor * input    = add_norm(b, residual);
            ggml_tensor * gate     = multiply(b, input, 768, type);
            ggml_tensor * inner    = ggml_swiglu_split(b.ctx, gate, multiply(b, input, 768, type));
            b.keep(ggml_add(b.ctx, multiply(b, inner, 256, type), residual));
        }});
    }
}

void add_near_misses(std::vector<Case> & cases) {
    const auto add = [&](const char * name, const char * trace, std::function<void(Builder &, ggml_tensor *)> build) {
        cases.push_back({std::string("matmul-") + name, trace, [=](Builder & b) { build(b, b.add_values({width, 2})); }});
    };
    add("lora", "RMS_NORM MUL gemv MUL_MAT MUL_MAT SCALE ADD", [](Builder & b, ggml_tensor * input) {
        input = add_norm(b, input);
        ggml_tensor * base     = multiply(b, input, hidden);
        ggml_tensor * low_rank = ggml_mul_mat(b.ctx, b.add_values({width, 4}), input);
        b.keep(ggml_add(b.ctx, base, ggml_scale(b.ctx, ggml_mul_mat(b.ctx, b.add_values({4, hidden}), low_rank), 0.02f)));
    });
    add("norm-is-output", "RMS_NORM MUL gemv", [](Builder & b, ggml_tensor * input) {
        b.keep(add_norm(b, input));
        b.keep(multiply(b, b.kept[0], hidden));
    });
    add("product-read-twice", "gemv ADD MUL", [](Builder & b, ggml_tensor * input) {
        ggml_tensor * product = multiply(b, input, hidden);
        b.keep(ggml_mul(b.ctx, add_bias(b, product), product));
    });
    add("sum-of-siblings", "gemv gemv", [](Builder & b, ggml_tensor * input) {
        ggml_tensor * first = multiply(b, input, hidden);
        b.keep(ggml_add(b.ctx, first, multiply(b, input, hidden)));
    });
    add("repeating-bias", "gemv ADD", [](Builder & b, ggml_tensor * input) {
        b.keep(ggml_add(b.ctx, multiply(b, input, hidden), b.add_values({hidden/2})));
    });
    add("glu-of-two-types", "gemv GLU", [](Builder & b, ggml_tensor * input) {
        ggml_tensor * gate = multiply(b, input, hidden, GGML_TYPE_Q5_K);
        b.keep(ggml_swiglu_split(b.ctx, gate, multiply(b, input, hidden)));
    });
    add("input-changed-in-place", "SQR gemv SCALE SQR gemv", [](Builder & b, ggml_tensor * input) {
        input = ggml_sqr(b.ctx, input);
        b.keep(multiply(b, input, hidden));
        b.keep(ggml_sqr(b.ctx, ggml_scale_inplace(b.ctx, input, 2)));
        b.keep(multiply(b, input, hidden));
    });
    add("strided-input", "MUL_MAT", [](Builder & b, ggml_tensor * input) {
        b.keep(multiply(b, ggml_view_2d(b.ctx, input, 256, 2, input->nb[1], 0), hidden));
    });
    add("unaligned-input", "MUL_MAT", [](Builder & b, ggml_tensor * input) {
        b.keep(multiply(b, ggml_view_1d(b.ctx, input, 256, sizeof(float)), hidden));
    });
    add("strided-weights", "MUL_MAT", [](Builder & b, ggml_tensor * input) {
        ggml_tensor * weights = b.add_weights(GGML_TYPE_Q4_K, {2*width, hidden});
        b.keep(ggml_mul_mat(b.ctx, ggml_view_2d(b.ctx, weights, width, hidden, weights->nb[1], 0), input));
    });
    add("view-of-rows", "gemv", [](Builder & b, ggml_tensor * input) {
        ggml_tensor * weights = b.add_weights(GGML_TYPE_Q4_K, {width, hidden});
        b.keep(ggml_mul_mat(b.ctx, ggml_view_2d(b.ctx, weights, width, 30, weights->nb[1], 7*weights->nb[1]), input));
    });
    add("full-precision", "MUL_MAT", [](Builder & b, ggml_tensor * input) {
        b.keep(multiply(b, input, hidden));
        ggml_prec_set_src(b.kept[0], GGML_PREC_F32, 1);
    });
    add("few-rows", "MUL_MAT", [](Builder & b, ggml_tensor * input) { b.keep(multiply(b, input, 15)); });
    add("nine-tokens", "MUL_MAT", [](Builder & b, ggml_tensor *) { b.keep(multiply(b, b.add_values({width, 9}), hidden)); });
}

}  // namespace

void add_matmul_cases(std::vector<Case> & cases) {
    for (const ggml_type type : weight_types) {
        add_sizes(cases, type);
    }
    add_slabs(cases);
    for (const int tokens : {1, 3, 6}) {
        add_fusions(cases, tokens);
    }
    add_near_misses(cases);
}

// RoPE with the KV store, flash attention, and a whole attention block as llama.cpp builds it.
#include <cmath>

#include "builder.h"

namespace {

struct Rope {
    int  head_size, dimensions, mode, tokens;
    bool has_norm = false, has_yarn = false;
};

// Returns the rotated Q. It keeps the caches of K and V.
ggml_tensor * build_rope(Builder & b, const Rope & rope, const std::function<ggml_tensor *(int)> & project,
                         ggml_type cache_type = GGML_TYPE_F16) {
    constexpr int heads = 6, kv_heads = 2, cells = 48;
    ggml_tensor * positions = b.add_filled<int32_t>(GGML_TYPE_I32, {rope.tokens}, [](int i) { return 5 + 41*i; });
    ggml_tensor * rows      = b.add_filled<int64_t>(GGML_TYPE_I64, {rope.tokens}, [](int i) { return 40 - 3*i; });
    ggml_tensor * divisors  = b.add_filled<float>(GGML_TYPE_F32, {rope.dimensions/2}, [](int i) { return 1 + i/8.0f; });
    const auto split = [&](int count) {
        return ggml_reshape_3d(b.ctx, project(count*rope.head_size), rope.head_size, count, rope.tokens);
    };
    const auto rotate = [&](ggml_tensor * input) {
        return ggml_rope_ext(b.ctx, rope.has_norm ? add_norm(b, input) : input, positions, rope.has_yarn ? nullptr : divisors,
                             rope.dimensions, rope.mode, 64, 1000, rope.has_yarn ? 0.25f : 1, rope.has_yarn, 0.9f, 8, 1);
    };
    ggml_tensor * q = b.expand(rotate(split(heads)));
    ggml_tensor * v = b.expand(split(kv_heads));
    ggml_tensor * k = b.expand(rotate(split(kv_heads)));
    for (ggml_tensor * values : {k, v}) {
        ggml_tensor * flat = ggml_view_2d(b.ctx, values, kv_heads*rope.head_size, rope.tokens, values->nb[2], 0);
        b.keep(ggml_set_rows(b.ctx, b.add_values({flat->ne[0], cells}, cache_type), flat, rows));
    }
    return q;
}

void add_rope_cases(std::vector<Case> & cases) {
    const auto build = [](Rope rope, ggml_type cache_type) {
        return [=](Builder & b) {
            b.keep(build_rope(b, rope, [&](int rows) { return b.add_values({rows, rope.tokens}); }, cache_type));
        };
    };
    for (const int mode : {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX}) {
        for (const Rope rope : {Rope{128, 128, mode, 1}, Rope{64, 64, mode, 13, true}, Rope{80, 20, mode, 3, true, true},
                                Rope{256, 256, mode, 2, false, true}}) {
            cases.push_back({name_case("rope", rope.head_size, mode), "rope_and_store", build(rope, GGML_TYPE_F16)});
        }
    }
    const char * unfused = "ROPE ROPE SET_ROWS SET_ROWS";
    cases.push_back({"rope-f32-cache", unfused, build({64, 64, 0, 1}, GGML_TYPE_F32)});
    cases.push_back({"rope-large-heads", unfused, build({320, 64, 0, 1}, GGML_TYPE_F16)});
    cases.push_back({"rope-k-is-output", unfused, [=](Builder & b) {
        build({64, 64, 0, 1}, GGML_TYPE_F16)(b);
        b.keep(b.kept[0]->src[0]->src[0]);
    }});
}

struct Shape {
    int   head_size, heads, kv_heads, keys, sequences;
    bool  has_rows = false, has_sinks = false;
    float soft_cap = 0, alibi = 0;
};

// Each sequence sees another window of the keys, with gaps. Some have a bias.
float choose_mask(const Shape & shape, int index) {
    const int key = index % shape.keys, sequence = index/shape.keys;
    return key < 19*sequence || key > shape.keys*7/8 || key % 7 == 3 ? -INFINITY : key % 5 == 0 ? -0.5f : 0;
}

ggml_tensor * add_mask(Builder & b, const Shape & shape) {
    return b.add_filled<ggml_fp16_t>(GGML_TYPE_F16, {shape.keys, 1, 1, shape.sequences},
                                     [&](int i) { return ggml_fp32_to_fp16(choose_mask(shape, i)); });
}

void build_attention(Builder & b, const Shape & shape) {
    const auto swap_heads = [&](ggml_tensor * tensor) { return ggml_permute(b.ctx, tensor, 0, 2, 1, 3); };
    const Builder::Shape cache = {shape.head_size, shape.kv_heads, shape.keys, shape.has_rows ? 1 : shape.sequences};
    ggml_tensor * q    = swap_heads(b.add_values({shape.head_size, shape.heads, 1, shape.sequences}));
    ggml_tensor * k    = swap_heads(b.add_values(cache, GGML_TYPE_F16));
    ggml_tensor * v    = swap_heads(b.add_values(cache, GGML_TYPE_F16));
    ggml_tensor * mask = add_mask(b, shape);
    ggml_tensor * rows = b.add_filled<int32_t>(GGML_TYPE_I32, {shape.keys, shape.sequences}, [&](int i) {
        return std::isinf(choose_mask(shape, i)) ? -1 : int(b.generator() % shape.keys);
    });
    ggml_tensor * result = shape.has_rows ? ggml_flash_attn_ext_rows(b.ctx, q, k, v, mask, rows, 0.2f, 0, shape.soft_cap) :
                                            ggml_flash_attn_ext(b.ctx, q, k, v, mask, 0.2f, shape.alibi, shape.soft_cap);
    if (shape.has_sinks) {
        ggml_flash_attn_ext_add_sinks(result, b.add_filled<float>(GGML_TYPE_F32, {shape.heads}, [](int i) { return 3.0f + i; }));
    }
    b.keep(result);
}

void build_block(Builder & b, bool has_norm) {
    ggml_tensor * residual = b.expand(ggml_scale(b.ctx, b.add_values({256, 1}), 0.1f));
    ggml_tensor * input    = add_norm(b, residual);
    ggml_tensor * q        = build_rope(b, {64, 64, GGML_ROPE_TYPE_NEOX, 1, has_norm}, [&](int rows) {
        return ggml_add(b.ctx, ggml_mul_mat(b.ctx, b.add_weights(GGML_TYPE_Q4_K, {256, rows}), input), b.add_values({rows}));
    });
    const auto view_heads = [&](ggml_tensor * store) {
        return ggml_permute(b.ctx, ggml_reshape_3d(b.ctx, store, 64, 2, 48), 0, 2, 1, 3);
    };
    ggml_tensor * heads = ggml_flash_attn_ext(b.ctx, ggml_permute(b.ctx, q, 0, 2, 1, 3), view_heads(b.kept[0]),
                                              view_heads(b.kept[1]), add_mask(b, {64, 6, 2, 48, 1}), 0.1f, 0, 0);
    ggml_tensor * weights = b.add_weights(GGML_TYPE_Q8_0, {384, 256});
    b.keep(ggml_add(b.ctx, ggml_mul_mat(b.ctx, weights, ggml_reshape_2d(b.ctx, heads, 384, 1)), residual));
}

}  // namespace

void add_attention_cases(std::vector<Case> & cases) {
    add_rope_cases(cases);
    for (const int size : {64, 128}) {
        for (const Shape shape : {Shape{size, 8, 2, 256, 1}, Shape{size, 3, 3, 77, 3}, Shape{size, 12, 1, 1100, 2, false, true},
                                  Shape{size, 4, 1, 200, 8, true, true}, Shape{size, 2, 1, 2048, 1, true, false, 3}}) {
            cases.push_back({name_case("attention", size, shape.heads, shape.keys), "attention",
                             [=](Builder & b) { build_attention(b, shape); }});
        }
    }
    cases.push_back({"attention-alibi", "FLASH_ATTN_EXT",
                     [](Builder & b) { build_attention(b, {64, 4, 2, 32, 1, false, false, 0, 8}); }});
    cases.push_back({"attention-head-size", "FLASH_ATTN_EXT", [](Builder & b) { build_attention(b, {96, 4, 2, 32, 1}); }});
    for (const bool has_norm : {false, true}) {
        cases.push_back({name_case("attention-block", has_norm), "SCALE gemv rope_and_store attention gemv",
                         [=](Builder & b) { build_block(b, has_norm); }});
    }
}

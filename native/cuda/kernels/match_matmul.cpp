// The pattern of run_gemv and run_grouped_gemm:
//
//   [RMS_NORM MUL]  one to three of (MUL_MAT [ADD [ADD]])  [GLU of two]
//                   one or two of (MUL_MAT_ID [ADD_ID])    [GLU of two]
#include <algorithm>
#include <climits>

#include "match.h"
#include "weights.h"

namespace lw {
namespace {

// A matmul, and what is added to it.
struct Product {
    const ggml_tensor *              matmul;
    std::vector<const ggml_tensor *> addends;
    const ggml_tensor *              result;
};

struct MatmulNodes {
    NormNodes            norm;
    std::vector<Product> products;
    const ggml_tensor *  glu;

    const ggml_tensor * get_input() const { return norm.result ? norm.input : products[0].matmul->src[1]; }
    const ggml_tensor * get_ids() const { return products[0].matmul->src[2]; }
};

int64_t count_tokens(const ggml_tensor * matmul) {
    return matmul->op == GGML_OP_MUL_MAT ? ggml_nrows(matmul) : matmul->ne[2];
}

bool suits_routing(const ggml_tensor * matmul) {
    const ggml_tensor * weights = matmul->src[0];
    const ggml_tensor * ids     = matmul->src[2];
    const int64_t       inputs  = matmul->src[1]->ne[1];
    return weights->ne[2] <= Matmul::max_experts && ids->nb[0] == sizeof(int32_t) && (inputs == 1 || inputs == ids->ne[0]) &&
        ggml_nelements(matmul) <= INT_MAX;
}

bool suits(const ggml_tensor * matmul) {
    const ggml_tensor * weights = matmul->src[0];
    const ggml_tensor * input   = matmul->src[1];
    const bool has_shape = matmul->op == GGML_OP_MUL_MAT_ID ? suits_routing(matmul) :
        ggml_is_matrix(weights) && count_tokens(matmul) <= max_decode_tokens &&
        ggml_get_op_params_i32(matmul, 1) == GGML_HINT_NONE;
    return has_shape && find_weight_type(weights) && ggml_is_contiguous(weights) && is_aligned(weights) &&
        weights->ne[0] % Matmul::k_multiple == 0 && weights->ne[1] >= 16 &&
        is_contiguous_f32(input) && is_contiguous_f32(matmul) &&
        ggml_prec_get_src(matmul, 1) != GGML_PREC_F32;  // the model allows its activations to be rounded
}

// Takes the next node if it adds a bias or a residual to the product.
bool take_addend(Cursor & cursor, Product & product) {
    const ggml_tensor * ids    = product.matmul->src[2];
    Cursor              trial  = cursor;
    const ggml_tensor * sum    = trial.take(ids ? GGML_OP_ADD_ID : GGML_OP_ADD);
    const ggml_tensor * addend = sum ? find_other_operand(sum, product.result) : nullptr;
    if (!addend || !cursor.is_private(product.result) || !is_contiguous_f32(addend) || !is_contiguous_f32(sum) ||
        !ggml_are_same_shape(sum, product.result) || addend->ne[0] != sum->ne[0]) {
        return false;
    }
    const bool has_rows = ids ? addend == sum->src[1] && sum->src[2] == ids :
                                ggml_nrows(addend) == 1 || ggml_are_same_shape(addend, sum);
    if (has_rows) {
        cursor = trial;
        product.addends.push_back(addend);
        product.result = sum;
    }
    return has_rows;
}

// Takes the next matmul, if it has the same input and experts as those before it.
bool take_product(Cursor & cursor, MatmulNodes & nodes, bool fuses) {
    Cursor              trial  = cursor;
    const ggml_tensor * matmul = trial.take(GGML_OP_MUL_MAT);
    matmul = matmul ? matmul : trial.take(GGML_OP_MUL_MAT_ID);
    if (!matmul || !suits(matmul)) {
        return false;
    }
    const ggml_tensor * first = nodes.products.empty() ? matmul : nodes.products[0].matmul;
    if (matmul->src[1] != first->src[1] || matmul->src[2] != first->src[2]) {
        return false;
    }
    Product product{matmul, {}, matmul};
    const size_t max_addends = !fuses ? 0 : matmul->src[2] ? 1 : std::size(Matrix{}.addends);
    while (product.addends.size() < max_addends && take_addend(trial, product)) {}
    nodes.products.push_back(product);
    cursor = trial;
    return true;
}

Activation find_activation(const ggml_tensor * glu) {
    switch (ggml_get_glu_op(glu)) {
        case GGML_GLU_OP_SWIGLU:     return Activation::swiglu;
        case GGML_GLU_OP_GEGLU:      return Activation::geglu;
        case GGML_GLU_OP_SWIGLU_OAI: return Activation::swiglu_oai;
        default:                     return Activation::none;
    }
}

// Takes a GLU of the two products, and puts its gate first.
void take_glu(Cursor & cursor, MatmulNodes & nodes) {
    Cursor              trial = cursor;
    const ggml_tensor * glu   = nodes.products.size() == 2 ? trial.take(GGML_OP_GLU) : nullptr;
    if (!glu) {
        return;
    }
    const Product & first = nodes.products[0], & second = nodes.products[1];
    const bool      is_swapped = ggml_get_op_params_i32(glu, 1) != 0;
    if (find_other_operand(glu, first.result) != second.result || is_swapped || find_activation(glu) == Activation::none ||
        !cursor.is_private(first.result) || !cursor.is_private(second.result) || !is_contiguous_f32(glu) ||
        first.matmul->src[0]->type != second.matmul->src[0]->type ||
        !ggml_are_same_shape(first.matmul->src[0], second.matmul->src[0])) {
        return;
    }
    if (glu->src[0] != first.result) {
        std::swap(nodes.products[0], nodes.products[1]);
    }
    nodes.glu = glu;
    cursor    = trial;
}

// The allocator gives a node the memory of tensors that earlier nodes were the last to read. In one kernel, that is a race.
bool has_race(const MatmulNodes & nodes) {
    for (const Product & writer : nodes.products) {
        const ggml_tensor * output = nodes.glu ? nodes.glu : writer.result;
        for (const ggml_tensor * input : {nodes.get_input(), nodes.get_ids(), nodes.norm.weights}) {
            if (input && overlap(output, input)) {
                return true;
            }
        }
        for (const Product & reader : nodes.products) {
            const bool is_other = &reader != &writer;
            if (overlap(output, reader.matmul->src[0]) || (is_other && !nodes.glu && overlap(output, reader.result))) {
                return true;
            }
            for (const ggml_tensor * addend : reader.addends) {
                if (overlap(output, addend) && (is_other || nodes.get_ids() || !coincide(output, addend))) {
                    return true;
                }
            }
        }
    }
    return false;
}

bool is_whole(const MatmulNodes & nodes, const Cursor & cursor) {
    if (nodes.products.empty() || (nodes.get_ids() && nodes.products.size() > 1 && !nodes.glu)) {
        return false;
    }
    const bool has_own_norm = !nodes.get_ids() && nodes.products[0].matmul->src[1] == nodes.norm.result &&
        cursor.is_private(nodes.norm.result, int(nodes.products.size()));
    return (!nodes.norm.result || has_own_norm) && is_contiguous_f32(nodes.get_input()) && is_aligned(nodes.get_input()) &&
        !has_race(nodes);
}

Matrix describe_matrix(const Product & product, const ggml_tensor * output) {
    const ggml_tensor * weights = product.matmul->src[0];
    Matrix matrix{*find_weight_type(weights), static_cast<const uint8_t *>(weights->data), int(weights->ne[1]), {},
                  static_cast<float *>(output->data)};
    for (size_t i = 0; i < product.addends.size(); i++) {
        const ggml_tensor * addend = product.addends[i];
        matrix.addends[i] = {static_cast<const float *>(addend->data), ggml_nrows(addend) == 1 ? 0 : matrix.rows};
    }
    return matrix;
}

Matmul describe_op(const MatmulNodes & nodes) {
    const ggml_tensor * first = nodes.products[0].matmul;
    Matmul op{};
    op.k      = int(first->src[0]->ne[0]);
    op.tokens = int(count_tokens(first));
    op.input  = static_cast<const float *>(nodes.get_input()->data);
    op.norm   = nodes.norm.describe();
    if (const ggml_tensor * ids = nodes.get_ids()) {
        op.routing = {static_cast<const int32_t *>(ids->data), int(ids->nb[1]/sizeof(int32_t)), int(ids->ne[0]),
                      int(first->src[0]->ne[2]), first->src[1]->ne[1] > 1};
    }
    if (nodes.glu) {
        op.glu = {find_activation(nodes.glu), ggml_get_op_params_f32(nodes.glu, 2), ggml_get_op_params_f32(nodes.glu, 3)};
    }
    op.has_constant_weights = true;
    for (const Product & product : nodes.products) {
        op.matrices[op.matrix_count++] = describe_matrix(product, nodes.glu ? nodes.glu : product.result);
        op.has_constant_weights &= is_constant(product.matmul->src[0]);
    }
    return op;
}

// The start of the chosen experts' next matrix, if that is what the next node reads.
Prefetch choose_prefetch(const Matmul & op, const ggml_tensor * ids, Cursor cursor) {
    constexpr size_t cache_bytes = 16 << 20;  // a third of Hopper's L2 cache
    const ggml_tensor * next = ids ? cursor.take(GGML_OP_MUL_MAT_ID) : nullptr;
    if (!next || next->src[2] != ids || !suits(next) || next->src[0]->ne[2] != op.routing.experts ||
            next->src[0]->nb[2] % 16 != 0) {
        return {};
    }
    const ggml_tensor * weights = next->src[0];
    const size_t        bytes   = std::min<size_t>(weights->nb[2], cache_bytes/ggml_nelements(ids)/16*16);
    return {static_cast<const uint8_t *>(weights->data), uint32_t(bytes), weights->nb[2]};
}

// The longest pattern, or unless it `fuses`, one matmul with at most its norm. It has no products if there is none.
MatmulNodes take_pattern(Cursor & cursor, bool fuses) {
    const size_t max_products = fuses ? Matmul::max_matrices : 1;
    Cursor      trial = cursor;
    MatmulNodes nodes{take_norm(trial), {}, nullptr};
    while (nodes.products.size() < max_products && take_product(trial, nodes, fuses)) {}
    take_glu(trial, nodes);
    if (!is_whole(nodes, trial)) {
        return {};
    }
    cursor = trial;
    return nodes;
}

}  // namespace

Kernel run_matmul_nodes(Gpu & gpu, Cursor & cursor) {
    MatmulNodes nodes = take_pattern(cursor, true);
    if (nodes.products.empty()) {
        nodes = take_pattern(cursor, false);
    }
    if (nodes.products.empty()) {
        return Kernel::none;
    }
    Matmul op = describe_op(nodes);
    if (op.tokens > max_decode_tokens) {
        return run_grouped_gemm(gpu, op) ? Kernel::grouped_gemm : Kernel::none;
    }
    op.prefetch = choose_prefetch(op, nodes.get_ids(), cursor);
    return run_gemv(gpu, op) ? Kernel::gemv : Kernel::none;
}

}  // namespace lw

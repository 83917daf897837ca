// ggml orders a graph depth first, which puts Q's RoPE between the matmuls of Q and K. One launch needs them adjacent.
//
// The order does not depend on the batch size. Otherwise the memory reserved for prefill would not fit decode's graph.
#include <algorithm>

#include "match.h"
#include "weights.h"

namespace lw {
namespace {

// Enough nodes to get past a norm, RoPE and their views.
constexpr int look_ahead_nodes = 16;

bool is_leaf(const ggml_tensor * tensor) {
    return tensor->op == GGML_OP_NONE;
}

bool is_weight_matmul(const ggml_tensor * node) {
    return node->op == GGML_OP_MUL_MAT && is_leaf(node->src[0]) && find_weight_type(node->src[0]);
}

// The index after the matmul at `index`, and after its bias.
int skip_product(const ggml_cgraph * graph, int index) {
    const ggml_tensor * next = index + 1 < graph->n_nodes ? graph->nodes[index + 1] : nullptr;
    const bool has_bias = next && next->op == GGML_OP_ADD && next->src[0] == graph->nodes[index] && is_leaf(next->src[1]);
    return index + 1 + has_bias;
}

// A gate and an up matmul stay with their GLU.
bool precedes_glu(const ggml_cgraph * graph, int index) {
    return std::any_of(graph->nodes + index, graph->nodes + std::min(index + 5, graph->n_nodes),
                       [](const ggml_tensor * node) { return node->op == GGML_OP_GLU; });
}

// The index of the next matmul of `input` that may move to `first`, or -1.
int find_sibling(const ggml_cgraph * graph, int first, const ggml_tensor * input) {
    for (int index = first; index < std::min(first + look_ahead_nodes, graph->n_nodes); index++) {
        const ggml_tensor * node = graph->nodes[index];
        if (node->view_src && !is_idle(node)) {
            break;  // it works in place, perhaps on the input
        }
        if (is_weight_matmul(node) && node->src[1] == input) {
            return precedes_glu(graph, index) ? -1 : index;
        }
    }
    return -1;
}

}  // namespace

void gather_matmuls(ggml_cgraph * graph) {
    for (int index = 0; index < graph->n_nodes;) {
        const ggml_tensor * first = graph->nodes[index];
        if (!is_weight_matmul(first)) {
            index++;
            continue;
        }
        index = skip_product(graph, index);
        for (int gathered = 1; gathered < Matmul::max_matrices; gathered++) {
            const int sibling = find_sibling(graph, index, first->src[1]);
            if (sibling < 0) {
                break;
            }
            const int end = skip_product(graph, sibling);
            std::rotate(graph->nodes + index, graph->nodes + sibling, graph->nodes + end);
            index += end - sibling;
        }
    }
}

}  // namespace lw

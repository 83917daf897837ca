#include "graph.h"

namespace lw {

bool is_idle(const ggml_tensor * node) {
    return ggml_op_is_empty(node->op) || ggml_is_empty(node);
}

bool is_contiguous_f32(const ggml_tensor * tensor) {
    return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}

bool is_aligned(const ggml_tensor * tensor) {
    return reinterpret_cast<uintptr_t>(tensor->data) % 16 == 0;
}

bool overlap(const ggml_tensor * a, const ggml_tensor * b) {
    const auto a_start = reinterpret_cast<uintptr_t>(a->data);
    const auto b_start = reinterpret_cast<uintptr_t>(b->data);
    return a_start < b_start + ggml_nbytes(b) && b_start < a_start + ggml_nbytes(a);
}

bool coincide(const ggml_tensor * a, const ggml_tensor * b) {
    return a->data == b->data && ggml_nelements(a) == ggml_nelements(b) && is_contiguous_f32(a) && is_contiguous_f32(b);
}

const ggml_tensor * find_other_operand(const ggml_tensor * node, const ggml_tensor * operand) {
    return node->src[0] == operand ? node->src[1] : node->src[1] == operand ? node->src[0] : nullptr;
}

const ggml_tensor * Cursor::take(ggml_op op) {
    int index = next;
    while (index < graph->n_nodes && is_idle(graph->nodes[index])) {
        index++;
    }
    if (index == graph->n_nodes || graph->nodes[index]->op != op || !(graph->nodes[index]->flags & GGML_TENSOR_FLAG_COMPUTE)) {
        return nullptr;
    }
    next = index + 1;
    return graph->nodes[index];
}

bool Cursor::has_readers(const ggml_tensor * tensor, int readers) const {
    const size_t place = ggml_hash_find(&graph->visited_hash_set, tensor);
    return place != GGML_HASHSET_FULL && ggml_bitset_get(graph->visited_hash_set.used, place) &&
        graph->use_counts[place] == readers && !(tensor->flags & GGML_TENSOR_FLAG_OUTPUT);
}

// A node that works in place writes another tensor's memory.
bool Cursor::is_private(const ggml_tensor * tensor, int readers) const {
    return !tensor->view_src && has_readers(tensor, readers);
}

bool Cursor::is_private_reshape(const ggml_tensor * view, const ggml_tensor * tensor) const {
    for (; view != tensor; view = view->src[0]) {
        if ((view->op != GGML_OP_VIEW && view->op != GGML_OP_RESHAPE) || !coincide(view, tensor) || !has_readers(view, 1)) {
            return false;
        }
    }
    return is_private(tensor);
}

NormNodes take_norm(Cursor & cursor) {
    Cursor              trial   = cursor;
    const ggml_tensor * norm    = trial.take(GGML_OP_RMS_NORM);
    const ggml_tensor * result  = norm ? trial.take(GGML_OP_MUL) : nullptr;
    const ggml_tensor * weights = result ? find_other_operand(result, norm) : nullptr;
    if (!weights || !trial.is_private(norm) || !ggml_are_same_shape(result, norm) || !is_contiguous_f32(result) ||
        !is_contiguous_f32(weights) || !is_aligned(weights) || weights->ne[0] != norm->ne[0] || ggml_nrows(weights) != 1) {
        return {};
    }
    cursor = trial;
    return {norm->src[0], weights, result, ggml_get_op_params_f32(norm, 0)};
}

}  // namespace lw

// Reading ggml's graph, for the patterns in match_*.cpp.
#pragma once

#include <vector>

#include "ggml-impl.h"
#include "ops.h"

namespace lw {

// Whether the node launches nothing: a view, or an empty tensor.
bool is_idle(const ggml_tensor * node);

bool is_contiguous_f32(const ggml_tensor * tensor);
bool is_aligned(const ggml_tensor * tensor);  // to 16 bytes
bool overlap(const ggml_tensor * a, const ggml_tensor * b);

// Whether both are the same values in the same place, so that an elementwise op may write one while it reads the other.
bool coincide(const ggml_tensor * a, const ggml_tensor * b);

// The operand of a binary node that is not `operand`. Null if the node does not have it.
const ggml_tensor * find_other_operand(const ggml_tensor * node, const ggml_tensor * operand);

// Steps through the nodes that launch something. To try a pattern, copy the cursor, and keep the copy if it matches.
class Cursor {
  public:
    Cursor(const ggml_cgraph * graph, int first) : graph(graph), next(first) {}

    // Takes the next node if it has this op. Otherwise returns null.
    const ggml_tensor * take(ggml_op op);

    // The index after the last node that was taken.
    int get_end() const { return next; }

    // Whether only `readers` nodes can see the tensor, so that a kernel that replaces them need not write it.
    bool is_private(const ggml_tensor * tensor, int readers = 1) const;

    // Whether `view` has all of the private `tensor` in the same order, and only one node reads it.
    bool is_private_reshape(const ggml_tensor * view, const ggml_tensor * tensor) const;

  private:
    bool has_readers(const ggml_tensor * tensor, int readers) const;

    const ggml_cgraph * graph;
    int                 next;
};

// An RMS norm, and the multiplication by its weights.
struct NormNodes {
    const ggml_tensor * input;
    const ggml_tensor * weights;
    const ggml_tensor * result;  // null if there is no norm
    float               epsilon;

    RmsNorm describe() const { return {result ? static_cast<const float *>(weights->data) : nullptr, epsilon}; }
};

// Takes nothing if the next nodes are no norm.
NormNodes take_norm(Cursor & cursor);

}  // namespace lw

// What happens to a matmul's sums before they are stored.
#pragma once

#include <cmath>

#include "ops.h"
#include "warp.cuh"

namespace lw {

// `index` is the token, or the expert.
LW_INLINE const float * find_addend(const Addend & addend, int index, int row) {
    return addend.values ? addend.values + size_t(index)*addend.stride + row : nullptr;
}

LW_INLINE float times_sigmoid(float factor, float x) { return factor/(1 + expf(-x)); }

LW_INLINE float apply_glu(const Glu & glu, float gate, float up) {
    if (glu.activation == Activation::swiglu_oai) {
        const float capped_gate = fminf(gate, glu.limit);
        const float capped_up   = fmaxf(fminf(up, glu.limit), -glu.limit);
        return times_sigmoid(capped_gate, glu.alpha*capped_gate)*(1 + capped_up);
    }
    // GELU's usual approximation, with (1 + tanh(x))/2 written as sigmoid(2x).
    const float gelu_argument = 1.5957691216f*gate*(1 + 0.044715f*gate*gate);
    return times_sigmoid(gate, glu.activation == Activation::geglu ? gelu_argument : gate)*up;
}

// A column of the output is a token, or one slot of a token.
LW_INLINE int get_expert(const Routing & routing, int column) {
    return routing.ids[size_t(column/routing.slots)*routing.token_stride + column % routing.slots];
}

LW_INLINE int find_input_row(const Routing & routing, int column) {
    return routing.has_input_per_slot ? column : column/routing.slots;
}

}  // namespace lw

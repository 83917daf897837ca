// Small helpers for all of the kernels.
#pragma once

#include "ptx.cuh"

namespace lw {

constexpr int warp_size = 32;

template <typename T> LW_SHARED_INLINE constexpr T divide_up(T dividend, T divisor) {
    return (dividend + divisor - 1)/divisor;
}

template <typename T> LW_SHARED_INLINE constexpr T take_min(T a, T b) { return a < b ? a : b; }
template <typename T> LW_SHARED_INLINE constexpr T take_max(T a, T b) { return a > b ? a : b; }

template <typename T> LW_INLINE T load(const void * source) { return *static_cast<const T *>(source); }
template <typename T> LW_INLINE void store(void * target, T value) { *static_cast<T *>(target) = value; }

LW_INLINE int get_lane() { return threadIdx.x % warp_size; }

// For a value that the whole warp has. The compiler then keeps it in a register, and does not work it out anew at each use.
LW_INLINE int pin(int value) { return shuffle(value, 0); }

// The compiler cannot work out what depends on this before the call, where it would take up registers.
LW_INLINE int get_lane_from_here() { return shuffle(get_lane(), get_lane()); }

LW_INLINE int get_warp() { return pin(threadIdx.x/warp_size); }

// Every lane gets the sum of its `lanes` neighbours.
template <int lanes = warp_size, typename T> LW_INLINE T sum_lanes(T value) {
#pragma unroll
    for (int mask = 1; mask < lanes; mask *= 2) {
        value += shuffle_xor(value, mask);
    }
    return value;
}

}  // namespace lw

// Every instruction that C++ lacks. The kernels use no other, so the tests can swap this file for an emulator.
//
// Below sm_80 the kernels are never launched, and these functions trap.
#ifndef LW_PTX_CUH
#define LW_PTX_CUH

#include <cstdint>

#include "gpu.h"

#define LW_INLINE __device__ __forceinline__
#define LW_SHARED_INLINE __host__ __device__ __forceinline__
#define LW_ARGUMENT const __grid_constant__

#if __CUDA_ARCH__ >= 800
#define LW_FROM_SM_80(...) __VA_ARGS__
#else
#define LW_FROM_SM_80(...) __trap()
#endif

#if __CUDA_ARCH__ < 700
#undef LW_ARGUMENT
#define LW_ARGUMENT const
#endif

namespace lw {

template <typename Argument> void launch(Gpu & gpu, void (*kernel)(Argument), const Grid & grid, Argument argument) {
    gpu.launch(reinterpret_cast<const void *>(kernel), grid, &argument);
}

LW_INLINE uint8_t * get_shared_memory() {
    extern __shared__ __align__(16) uint8_t shared_memory[];
    return shared_memory;
}

LW_INLINE void sync_block() { __syncthreads(); }
LW_INLINE void sync_warp() { __syncwarp(); }
LW_INLINE uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
LW_INLINE int find_first_bit(uint32_t bits) { return __ffs(bits) - 1; }
LW_INLINE int add_atomically(int * counter, int value) { return atomicAdd(counter, value); }
template <typename T> LW_INLINE T shuffle(T value, int lane) { return __shfl_sync(~0u, value, lane); }
template <typename T> LW_INLINE T shuffle_xor(T value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// Programmatic dependent launch (PDL), from sm_90. Until it has waited, a kernel may only read what no kernel writes.
LW_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

LW_INLINE void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// A hint, so it is safe before the wait. Both arguments are multiples of 16.
LW_INLINE void prefetch_to_l2([[maybe_unused]] const void * source, [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
#endif
}

LW_INLINE void prefetch_line_to_l2(const void * source) { asm volatile("prefetch.global.L2 [%0];" ::"l"(source)); }

// Starts a copy of 16 bytes to shared memory.
LW_INLINE void copy_async([[maybe_unused]] void * to, [[maybe_unused]] const void * from) {
    LW_FROM_SM_80(asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                               ::"r"(uint32_t(__cvta_generic_to_shared(to))), "l"(from) : "memory"));
}

// The same, but all after the first `bytes` is zero, and is not read.
LW_INLINE void copy_async([[maybe_unused]] void * to, [[maybe_unused]] const void * from, [[maybe_unused]] int bytes) {
    LW_FROM_SM_80(asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                               ::"r"(uint32_t(__cvta_generic_to_shared(to))), "l"(from), "r"(bytes) : "memory"));
}

LW_INLINE void commit_copies() { LW_FROM_SM_80(asm volatile("cp.async.commit_group;" ::: "memory")); }

// Waits for this thread's groups of copies, except the latest `pending`.
template <int pending> LW_INLINE void wait_for_copies() {
    LW_FROM_SM_80(asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory"));
}

// Each nibble of `selector` picks one of the eight bytes.
LW_INLINE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    return __byte_perm(low, high, selector);
}

LW_INLINE uint32_t funnel_shift_right(uint32_t low, uint32_t high, int bits) { return __funnelshift_r(low, high, bits); }

// A "pair" is two 16-bit floats in one word, with the first in its low half.
LW_INLINE uint32_t pack_bf16([[maybe_unused]] float first, [[maybe_unused]] float second) {
    uint32_t pair = 0;
    LW_FROM_SM_80(asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first)));
    return pair;
}

LW_INLINE uint32_t pack_f16([[maybe_unused]] float first, [[maybe_unused]] float second) {
    uint32_t pair = 0;
    LW_FROM_SM_80(asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first)));
    return pair;
}

// Reads the low half.
LW_INLINE float unpack_f16(uint32_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(uint16_t(bits)));
    return value;
}

LW_INLINE uint32_t fma_bf16([[maybe_unused]] uint32_t a, [[maybe_unused]] uint32_t b, [[maybe_unused]] uint32_t c) {
    uint32_t pair = 0;
    LW_FROM_SM_80(asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c)));
    return pair;
}

// A warp's sums (16 x 8) += A (16 x 16) times B (16 x 8), on the tensor cores. With g = lane/4 and t = lane%4, a lane has
//   upper, lower   rows g and g + 8 of A, at the four values of k that belong to t
//   b              column g of B, at the same values of k
//   sums           columns 2t and 2t + 1 of row g, then of row g + 8
#define LW_MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                             \
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)                                      \
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y))

LW_INLINE void mma_bf16([[maybe_unused]] float4 & sums, [[maybe_unused]] uint2 upper, [[maybe_unused]] uint2 lower,
                        [[maybe_unused]] uint2 b) {
    LW_FROM_SM_80(LW_MMA("bf16"));
}

LW_INLINE void mma_f16([[maybe_unused]] float4 & sums, [[maybe_unused]] uint2 upper, [[maybe_unused]] uint2 lower,
                       [[maybe_unused]] uint2 b) {
    LW_FROM_SM_80(LW_MMA("f16"));
}

}  // namespace lw

#endif

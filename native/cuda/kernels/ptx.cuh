// Every instruction that C++ lacks. The kernels need no other, so the tests can swap this file for an emulator.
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

// An older compiler takes what registers it likes, which costs only speed.
#if __CUDACC_VER_MAJOR__*100 + __CUDACC_VER_MINOR__ >= 1204
#define LW_MAX_REGISTERS(count) __maxnreg__(count)
#else
#define LW_MAX_REGISTERS(count)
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
    extern __shared__ __align__(1024) uint8_t shared_memory[];
    return shared_memory;
}

LW_INLINE void sync_block() { __syncthreads(); }
LW_INLINE void sync_warp() { __syncwarp(); }
LW_INLINE uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
LW_INLINE int find_first_bit(uint32_t bits) { return __ffs(bits) - 1; }
LW_INLINE int round_to_int(float value) { return __float2int_rn(value); }
LW_INLINE float view_as_float(uint32_t bits) { return __uint_as_float(bits); }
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
LW_INLINE void prefetch_to_l2(const void * source, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
#endif
}

LW_INLINE void prefetch_line_to_l2(const void * source) { asm volatile("prefetch.global.L2 [%0];" ::"l"(source)); }

// Starts a copy of 16 bytes to shared memory. A miss of the L2 cache fetches 256, which VRAM serves faster than small pieces.
// It takes no eviction hint, which ptxas 13.0 to 13.3 turn into illegal instructions.
LW_INLINE void copy_async(void * to, const void * from) {
    LW_FROM_SM_80(asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;"
                               ::"r"(uint32_t(__cvta_generic_to_shared(to))), "l"(from) : "memory"));
}

// The same, but all after the first `bytes` is zero, and is not read.
LW_INLINE void copy_part_async(void * to, const void * from, int bytes) {
    LW_FROM_SM_80(asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                               ::"r"(uint32_t(__cvta_generic_to_shared(to))), "l"(from), "r"(bytes) : "memory"));
}

LW_INLINE void commit_copies() { LW_FROM_SM_80(asm volatile("cp.async.commit_group;" ::: "memory")); }

// Waits for this thread's groups of copies, except the latest `pending`.
template <int pending> LW_INLINE void wait_for_copies() {
    LW_FROM_SM_80(asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory"));
}

// Each of the low four nibbles of `selector` picks one of the eight bytes, by its low three bits.
LW_INLINE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    return __byte_perm(low, high, selector);
}

LW_INLINE uint32_t funnel_shift_right(uint32_t low, uint32_t high, int bits) { return __funnelshift_r(low, high, bits); }

// A "pair" is two 16-bit floats in one word, with the first in its low half.
LW_INLINE uint32_t pack_bf16(float first, float second) {
    uint32_t pair = 0;
    LW_FROM_SM_80(asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first)));
    return pair;
}

LW_INLINE uint32_t pack_f16(float first, float second) {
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

LW_INLINE uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c) {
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

LW_INLINE void mma_bf16(float4 & sums, uint2 upper, uint2 lower, uint2 b) {
    LW_FROM_SM_80(LW_MMA("bf16"));
}

LW_INLINE void mma_f16(float4 & sums, uint2 upper, uint2 lower, uint2 b) {
    LW_FROM_SM_80(LW_MMA("f16"));
}

// The same for signed bytes, with 32 values of k, of which eight belong to t.
LW_INLINE void mma_int8(int4 & sums, uint2 upper, uint2 lower, uint2 b) {
    LW_FROM_SM_80(asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                      : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
                      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y)));
}

// The same with 16 values of k.
LW_INLINE void mma_half_int8(int4 & sums, uint32_t upper, uint32_t lower, uint32_t b) {
    LW_FROM_SM_80(asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                      : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w) : "r"(upper), "r"(lower), "r"(b)));
}

// The same for floats, cut to 11 significant bits, with 8 values of k.
LW_INLINE void mma_tf32(float4 & sums, float2 upper, float2 lower, float2 b) {
    LW_FROM_SM_80(asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
                      : "r"(__float_as_uint(upper.x)), "r"(__float_as_uint(lower.x)), "r"(__float_as_uint(upper.y)),
                        "r"(__float_as_uint(lower.y)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y))));
}

// Each lane names 16 bytes of shared memory. Word i of its result is word t of those that lane 8i + g names.
LW_INLINE uint4 load_matrices(const void * source) {
    uint4 words{};
    LW_FROM_SM_80(asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                               : "r"(uint32_t(__cvta_generic_to_shared(source))) : "memory"));
    return words;
}

}  // namespace lw

#endif

// Stands in for native/cuda/kernels/ptx.cuh, so that the kernels run on a CPU. Each CUDA thread is a fiber.
//
// It is as hostile as CUDA allows. A warp runs alone until its block's next barrier. Shared memory starts as NaNs, and an
// asynchronous copy writes NaNs at once and its bytes only when it is waited for.
#ifndef LW_PTX_CUH
#define LW_PTX_CUH

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>

#include "ggml.h"
#include "gpu.h"

#define __global__
#define __launch_bounds__(...)
#define LW_MAX_REGISTERS(count)
#define LW_INLINE inline
#define LW_SHARED_INLINE inline
#define LW_ARGUMENT const

struct alignas(8) int2 { int x, y; };
struct alignas(8) uint2 { uint32_t x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) uint4 { uint32_t x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };

inline uint2 threadIdx, blockIdx, gridDim;

namespace emulator {

// What one lane shows to the others.
struct Offer {
    alignas(16) uint8_t bytes[48];
};

void          run_grid(const lw::Grid & grid, const std::function<void()> & kernel);
const Offer * exchange(const void * value, size_t bytes);  // returns those of all lanes
void          wait_at_barrier();
uint8_t *     get_shared_memory();
void          start_copy(void * to, const void * from, int bytes);
void          commit_copies();
void          finish_copies(size_t pending);

template <typename To, typename From> To reinterpret(const From & from) {
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
}

inline float widen_bf16(uint32_t bits) { return reinterpret<float>(bits << 16); }
inline float widen_f16(uint32_t bits) { return ggml_fp16_to_fp32(uint16_t(bits)); }

// Each lane offers `count` values of its upper row, of its lower row, and of its column.
template <typename T, int count, typename Sums> void add_products(Sums & sums, const Offer * lanes) {
    const auto dot = [&](int half, int column) {
        decltype(sums.x) sum = 0;
        for (int t = 0; t < 4; t++) {
            const T * a = reinterpret_cast<const T *>(lanes[threadIdx.x % 32/4*4 + t].bytes) + half*count;
            const T * b = reinterpret_cast<const T *>(lanes[(threadIdx.x % 4*2 + column)*4 + t].bytes) + 2*count;
            sum = std::inner_product(a, a + count, b, sum);
        }
        return sum;
    };
    sums = {sums.x + dot(0, 0), sums.y + dot(0, 1), sums.z + dot(1, 0), sums.w + dot(1, 1)};
}

template <float (*widen)(uint32_t)> void multiply_matrices(float4 & sums, uint2 upper, uint2 lower, uint2 b) {
    const auto   widen_four = [](uint2 v) { return float4{widen(v.x), widen(v.x >> 16), widen(v.y), widen(v.y >> 16)}; };
    const float4 own[]      = {widen_four(upper), widen_four(lower), widen_four(b)};
    add_products<float, 4>(sums, exchange(own, sizeof(own)));
}

}  // namespace emulator

namespace lw {

template <typename Argument> void launch(Gpu &, void (*kernel)(Argument), const Grid & grid, Argument argument) {
    emulator::run_grid(grid, [&] { kernel(argument); });
}

using emulator::commit_copies;
using emulator::get_shared_memory;

inline void sync_block() { emulator::wait_at_barrier(); }
inline void sync_warp() { emulator::exchange("", 0); }
inline int  find_first_bit(uint32_t bits) { return __builtin_ffs(bits) - 1; }
inline int  round_to_int(float value) { return int(std::lrint(value)); }
inline float view_as_float(uint32_t bits) { return emulator::reinterpret<float>(bits); }
inline int  add_atomically(int * counter, int value) { return (*counter += value) - value; }

inline uint32_t ballot(bool vote) {
    const emulator::Offer * lanes = emulator::exchange(&vote, 1);
    uint32_t                votes = 0;
    for (int lane = 0; lane < 32; lane++) {
        votes |= uint32_t(lanes[lane].bytes[0]) << lane;
    }
    return votes;
}

template <typename T>
T shuffle(T value, int lane) { return emulator::reinterpret<T>(emulator::exchange(&value, sizeof(T))[lane]); }
template <typename T> T shuffle_xor(T value, int mask) { return shuffle(value, threadIdx.x % 32 ^ mask); }

inline void wait_for_previous_kernel() {}
inline void start_next_kernel() {}

inline void prefetch_line_to_l2(const void * source) { (void) *static_cast<const volatile uint8_t *>(source); }

inline void prefetch_to_l2(const void * source, uint32_t bytes) {
    GGML_ASSERT((reinterpret_cast<uintptr_t>(source) | bytes) % 16 == 0);
    prefetch_line_to_l2(static_cast<const uint8_t *>(source) + bytes - 1);
}

inline void copy_async(void * to, const void * from) { emulator::start_copy(to, from, 16); }
inline void copy_part_async(void * to, const void * from, int bytes) { emulator::start_copy(to, from, bytes); }
template <int pending> void wait_for_copies() { emulator::finish_copies(pending); }

inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) {
        result |= uint32_t((uint64_t(high) << 32 | low) >> 8*(selector >> 4*i & 7) & 0xFF) << 8*i;
    }
    return result;
}

inline uint32_t funnel_shift_right(uint32_t low, uint32_t high, int bits) { return (uint64_t(high) << 32 | low) >> bits; }

inline uint32_t pack_bf16(float first, float second) {
    return ggml_fp32_to_bf16(first).bits | uint32_t(ggml_fp32_to_bf16(second).bits) << 16;
}

inline uint32_t pack_f16(float first, float second) {
    return ggml_fp32_to_fp16(first) | uint32_t(ggml_fp32_to_fp16(second)) << 16;
}
inline float    unpack_f16(uint32_t bits) { return emulator::widen_f16(bits); }

inline uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c) {
    using emulator::widen_bf16;
    return pack_bf16(widen_bf16(a)*widen_bf16(b) + widen_bf16(c), widen_bf16(a >> 16)*widen_bf16(b >> 16) + widen_bf16(c >> 16));
}

inline void mma_int8(int4 & sums, uint2 upper, uint2 lower, uint2 b) {
    const uint2 own[] = {upper, lower, b};
    emulator::add_products<int8_t, 8>(sums, emulator::exchange(own, sizeof(own)));
}

inline void mma_half_int8(int4 & sums, uint32_t upper, uint32_t lower, uint32_t b) {
    mma_int8(sums, {upper, 0}, {lower, 0}, {b, 0});
}

inline void mma_tf32(float4 & sums, float2 upper, float2 lower, float2 b) {
    const auto  cut   = [](float value) { return view_as_float(emulator::reinterpret<uint32_t>(value) & 0xFFFFE000); };
    const float own[] = {cut(upper.x), cut(upper.y), cut(lower.x), cut(lower.y), cut(b.x), cut(b.y)};
    emulator::add_products<float, 2>(sums, emulator::exchange(own, sizeof(own)));
}

inline uint4 load_matrices(const void * source) {
    GGML_ASSERT(reinterpret_cast<uintptr_t>(source) % 16 == 0);
    const emulator::Offer * lanes = emulator::exchange(source, 16);
    const auto read = [&](int i) {
        return reinterpret_cast<const uint32_t *>(lanes[8*i + threadIdx.x % 32/4].bytes)[threadIdx.x % 4];
    };
    return {read(0), read(1), read(2), read(3)};
}

constexpr auto mma_bf16 = emulator::multiply_matrices<emulator::widen_bf16>;
constexpr auto mma_f16  = emulator::multiply_matrices<emulator::widen_f16>;

}  // namespace lw

#endif

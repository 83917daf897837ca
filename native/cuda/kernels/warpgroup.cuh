// The BF16 matmul of a warpgroup, which is four warps with 16 rows each. They share B, which stays in shared memory.
//
// Only sm_90a has an instruction for it (wgmma). Elsewhere, each warp reads B for itself.
//
// Layout: a panel of B has 64 values of k for each column, which are 8 vectors of 16 bytes. Against bank conflicts, vector
// i of column n lies at i ^ (n % 8). A panel is aligned to 1024 bytes.
#pragma once

#include "warp.cuh"

namespace lw {

constexpr int group_columns      = 8;
constexpr int max_groups         = 16;
constexpr int panel_steps        = 4;  // of 16 values of k
constexpr int panel_column_bytes = 128;

// A lane's share of A for one step, as for mma_bf16.
struct StepWeights {
    uint2 upper, lower;
};

LW_INLINE uint32_t locate_vector(uint32_t column, uint32_t vector) {
    return column*panel_column_bytes + 16*(vector ^ column % 8);
}

// Adds two steps, from `first_step` on, for 4, 8, 12 or 16 groups.
template <int groups>
LW_INLINE void multiply_two_steps(float4 (&sums)[max_groups], const StepWeights (&a)[2], const uint8_t * panel, int first_step);

// Each thread calls this between the end of its copies to a panel and the barrier after which the panel is read.
LW_INLINE void publish_panels();

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

LW_INLINE void publish_panels() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The instruction names as many sums as it has columns.
#define LW_SUMS_32               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define LW_SUMS_64  LW_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LW_SUMS_96  LW_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define LW_SUMS_128 LW_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define LW_ONE_GROUP(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define LW_FOUR_GROUPS(i) LW_ONE_GROUP(i), LW_ONE_GROUP(i + 1), LW_ONE_GROUP(i + 2), LW_ONE_GROUP(i + 3)
#define LW_STEP(i) "r"(a[i].upper.x), "r"(a[i].lower.x), "r"(a[i].upper.y), "r"(a[i].lower.y), "l"(descriptor + 2*i)

#define LW_WGMMA(columns, operands) \
    "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.bf16.bf16 {" LW_SUMS_##columns "}, " operands ", 1, 1, 1, 0;"

#define LW_TWO_STEPS(columns)                                                                         \
    if constexpr (groups*group_columns == columns) {                                                  \
        asm volatile("wgmma.fence.sync.aligned;"                                                      \
                     LW_WGMMA(columns, "{%64, %65, %66, %67}, %68")                                   \
                     LW_WGMMA(columns, "{%69, %70, %71, %72}, %73")                                   \
                     "wgmma.commit_group.sync.aligned;"                                               \
                     "wgmma.wait_group.sync.aligned 0;"                                               \
                     : LW_FOUR_GROUPS(0), LW_FOUR_GROUPS(4), LW_FOUR_GROUPS(8), LW_FOUR_GROUPS(12)    \
                     : LW_STEP(0), LW_STEP(1) : "memory");                                            \
    }

// It waits for its result, since the block's other warpgroups keep the tensor cores busy meanwhile.
template <int groups>
LW_INLINE void multiply_two_steps(float4 (&sums)[max_groups], const StepWeights (&a)[2], const uint8_t * panel, int first_step) {
    // A descriptor counts bytes in sixteens.
    constexpr uint64_t swizzle_128 = uint64_t(1) << 62, group_stride = uint64_t(group_columns*panel_column_bytes/16) << 32;
    const uint32_t     address     = uint32_t(__cvta_generic_to_shared(panel));
    const uint64_t     descriptor  = swizzle_128 | group_stride | ((address/16 & 0x3FFF) + 2*first_step);
    LW_TWO_STEPS(32) LW_TWO_STEPS(64) LW_TWO_STEPS(96) LW_TWO_STEPS(128)
}

#else

LW_INLINE void publish_panels() {}

template <int groups>
LW_INLINE void multiply_two_steps(float4 (&sums)[max_groups], const StepWeights (&a)[2], const uint8_t * panel, int first_step) {
    const uint8_t * own = panel + locate_vector(get_lane() % 8, 2*first_step + get_lane()/8);
#pragma unroll
    for (int group = 0; group < groups; group++) {
        const uint4 b = load_matrices(own + group*group_columns*panel_column_bytes);
        mma_bf16(sums[group], a[0].upper, a[0].lower, {b.x, b.y});
        mma_bf16(sums[group], a[1].upper, a[1].lower, {b.z, b.w});
    }
}

#endif

}  // namespace lw

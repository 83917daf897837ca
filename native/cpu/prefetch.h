// Where the kernels that stream memory prefetch it to. The hardware prefetcher stops at the end of each page.
#pragma once

#include <cpuid.h>

namespace lw {
namespace {

// Values of __builtin_prefetch's locality.
constexpr int into_l1 = 3;
constexpr int into_l2 = 2;

// Zen 5 measured faster when it prefetches from memory straight to L1, and Emerald Rapids when it goes by L2.
inline bool prefetches_to_l1() {
    static const bool is_amd = [] {
        unsigned last_leaf, vendor, ecx, edx;
        // On Windows, __cpuid is another function, with other arguments.
        return __get_cpuid(0, &last_leaf, &vendor, &ecx, &edx) && vendor == signature_AMD_ebx;
    }();
    return is_amd;
}

}  // namespace
}  // namespace lw

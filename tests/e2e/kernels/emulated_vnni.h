// Lets the VNNI form of the kernels run on a CPU without it. Included before them.
#include <immintrin.h>

#include <cstdint>
#include <cstring>

template <typename Vector> __attribute__((noinline)) Vector emulated_dpbusd(Vector sums, Vector unsigned_bytes, Vector signed_bytes) {
    int32_t lanes[sizeof sums / 4];
    uint8_t left[sizeof sums];
    int8_t right[sizeof sums];
    std::memcpy(lanes, &sums, sizeof sums);
    std::memcpy(left, &unsigned_bytes, sizeof sums);
    std::memcpy(right, &signed_bytes, sizeof sums);
    for (unsigned i = 0; i < sizeof sums; i++) {
        lanes[i / 4] += left[i] * right[i];
    }
    std::memcpy(&sums, lanes, sizeof sums);
    return sums;
}

#ifdef __AVX512BW__
#define __AVX512VNNI__ 1
#define _mm512_dpbusd_epi32 emulated_dpbusd
#else
#define __AVXVNNI__ 1
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#endif

// Launches our kernels with the CUDA runtime.
#pragma once

#include <cuda_runtime.h>

#include <set>
#include <utility>

#include "gpu.h"

namespace lw {

// `overlaps` allows programmatic dependent launch.
inline cudaError_t launch_on_stream(int device, cudaStream_t stream, const void * kernel, const Grid & grid, void * argument,
                                    bool overlaps) {
    // Two kernels share an SM only if they agree on how to divide its L1 cache and shared memory.
    thread_local std::set<std::pair<int, const void *>> prepared;
    if (prepared.insert({device, kernel}).second) {
        int most = 0;
        cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
        cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared);
    }
    cudaLaunchAttribute overlap{};
    overlap.id                                         = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{dim3(grid.x, grid.y), dim3(grid.threads), grid.shared_bytes, stream, &overlap, overlaps};
    return cudaLaunchKernelExC(&config, kernel, &argument);
}

}  // namespace lw

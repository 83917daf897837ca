// The first NVIDIA GPU without ggml, for the tests and for benchmarks/cuda_kernels.cu.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "launcher.cuh"

inline void check(cudaError_t status) {
    if (status != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(status));
        exit(1);
    }
}

// `Base` is lw::Gpu, or an interface that extends it.
template <typename Base> class FirstGpu : public Base {
  public:
    FirstGpu() {
        cudaDeviceProp properties;
        check(cudaGetDeviceProperties(&properties, 0));
        check(cudaStreamCreate(&stream));
        this->sms                 = properties.multiProcessorCount;
        this->shared_bytes_per_sm = properties.sharedMemPerMultiprocessor;
    }

    void launch(const void * kernel, const lw::Grid & grid, void * argument) override {
        cudaFuncAttributes attributes;
        check(cudaFuncGetAttributes(&attributes, kernel));
        check(lw::launch_on_stream(0, stream, kernel, grid, argument, attributes.ptxVersion >= 90));
    }

  protected:
    cudaStream_t stream;
};

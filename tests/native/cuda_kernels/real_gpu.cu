// The first NVIDIA GPU, working in the host's pinned memory.
#include "ggml.h"
#include "launcher.cuh"
#include "test_gpu.h"

namespace {

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        GGML_ABORT("%s", cudaGetErrorString(status));
    }
}

class RealGpu final : public TestGpu {
  public:
    RealGpu() {
        cudaDeviceProp properties;
        check(cudaGetDeviceProperties(&properties, 0));
        check(cudaStreamCreate(&stream));
        sms                 = properties.multiProcessorCount;
        shared_bytes_per_sm = properties.sharedMemPerMultiprocessor;
    }

    void launch(const void * kernel, const lw::Grid & grid, void * argument) override {
        cudaFuncAttributes attributes;
        check(cudaFuncGetAttributes(&attributes, kernel));
        check(lw::launch_on_stream(0, stream, kernel, grid, argument, attributes.ptxVersion >= 90));
    }

    void finish() override { check(cudaStreamSynchronize(stream)); }

    // memcheck counts a copy of part of 16 aligned bytes as a read of them all. ggml pads a tensor to 128.
    std::shared_ptr<void> allocate(size_t bytes) override {
        void * memory = nullptr;
        check(cudaMallocHost(&memory, GGML_PAD(bytes, 16)));
        return {memory, cudaFreeHost};
    }

    std::shared_ptr<void> map(void * memory, size_t bytes) override {
        check(cudaHostRegister(memory, bytes, cudaHostRegisterDefault));
        return {memory, cudaHostUnregister};
    }

  private:
    cudaStream_t stream;
};

}  // namespace

std::unique_ptr<TestGpu> open_gpu() { return std::make_unique<RealGpu>(); }

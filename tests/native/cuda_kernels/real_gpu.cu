// The first NVIDIA GPU, working in the host's pinned memory.
#include "first_gpu.cuh"
#include "ggml.h"
#include "test_gpu.h"

namespace {

class RealGpu final : public FirstGpu<TestGpu> {
  public:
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
};

}  // namespace

std::unique_ptr<TestGpu> open_gpu() { return std::make_unique<RealGpu>(); }

// Times our CUDA kernels alone, for tuning. It needs neither ggml nor a wheel, and builds in seconds:
//
//     k=native/cuda/kernels
//     target=-gencode=arch=compute_90a,code=sm_90a    # for Hopper; otherwise -arch=native
//     nvcc -O3 -use_fast_math $target -I$k benchmarks/cuda_kernels.cu $k/{gemv*.cu,grouped_gemm.cu,rope.cu,attention.cu}
//
// Each figure is the time of one layer, in a CUDA graph of 16 layers with weights of their own. The values are noise.
// An argument chooses the rows whose titles contain it.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "../tests/native/cuda_kernels/first_gpu.cuh"
#include "ops.h"

namespace {

using lw::WeightType;

constexpr int    layers      = 16;
constexpr size_t layer_bytes = size_t(512) << 20;

__global__ void fill_with_noise(uint32_t * words, size_t count) {
    for (size_t i = blockIdx.x*blockDim.x + threadIdx.x; i < count; i += gridDim.x*blockDim.x) {
        words[i] = uint32_t(i*0x9E3779B97F4A7C15 >> 32) & 0xBBFFBBFF;
    }
}

template <typename T> T * allocate(size_t count) {
    T * memory = nullptr;
    check(cudaMalloc(&memory, count*sizeof(T)));
    check(cudaMemset(memory, 0, count*sizeof(T)));
    return memory;
}

template <typename T> T * upload(const std::vector<T> & values) {
    T * memory = allocate<T>(values.size());
    check(cudaMemcpy(memory, values.data(), values.size()*sizeof(T), cudaMemcpyHostToDevice));
    return memory;
}

struct TimedGpu final : FirstGpu<lw::Gpu> {
    uint8_t * scratch = allocate<uint8_t>(256 << 20);
    uint8_t * weights = allocate<uint8_t>(layers*layer_bytes);
    float *   buffers = allocate<float>(4*buffer_floats);
    int64_t * zeros   = allocate<int64_t>(1 << 16);

    static constexpr size_t buffer_floats = size_t(64) << 20;

    TimedGpu() {
        fill_with_noise<<<1024, 256>>>(reinterpret_cast<uint32_t *>(weights), layers*layer_bytes/4);
        fill_with_noise<<<1024, 256>>>(reinterpret_cast<uint32_t *>(buffers), 4*buffer_floats);
    }

    void *  borrow_scratch(size_t) override { return scratch; }
    float * get_buffer(int index) const { return buffers + index*buffer_floats; }

    double time_layer(const std::function<void(uint8_t *)> & run_layer) {
        constexpr int repeats = 10;
        check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
        for (int layer = 0; layer < layers; layer++) {
            run_layer(weights + layer*layer_bytes);
        }
        cudaGraph_t     graph;
        cudaGraphExec_t executable;
        cudaEvent_t     start, end;
        check(cudaStreamEndCapture(stream, &graph));
        check(cudaGraphInstantiate(&executable, graph, 0));
        check(cudaEventCreate(&start));
        check(cudaEventCreate(&end));
        for (int i = -2; i < repeats; i++) {
            check(i == 0 ? cudaEventRecord(start, stream) : cudaSuccess);
            check(cudaGraphLaunch(executable, stream));
        }
        check(cudaEventRecord(end, stream));
        check(cudaEventSynchronize(end));
        float milliseconds = 0;
        check(cudaEventElapsedTime(&milliseconds, start, end));
        return 1000.0*milliseconds/repeats/layers;
    }
};

size_t count_bytes(WeightType type, int k, int rows) {
    const size_t bytes_per_256[] = {144, 272, 144, 176, 210, 136};
    return bytes_per_256[int(type)]*k/256*rows;
}

// Takes the weights from `next`, and moves that on.
lw::Matmul make_matmul(TimedGpu & gpu, uint8_t *& next, WeightType type, int k, std::vector<int> rows, int tokens,
        int experts = 1) {
    lw::Matmul op{k, tokens, gpu.get_buffer(0)};
    op.has_constant_weights = true;
    for (const int count : rows) {
        op.matrices[op.matrix_count] = {type, next, count, {}, gpu.get_buffer(1 + op.matrix_count)};
        op.matrix_count++;
        next += count_bytes(type, k, count)*experts;
    }
    op.glu.activation = rows.size() == 2 ? lw::Activation::swiglu : lw::Activation::none;
    return op;
}

size_t count_bytes(const lw::Matmul & op) {
    size_t bytes = 0;
    for (int i = 0; i < op.matrix_count; i++) {
        bytes += count_bytes(op.matrices[i].type, op.k, op.matrices[i].rows);
    }
    return bytes;
}

// Q, K and V; the attention's output; gate and up; down. They have the sizes of Llama 3 8B.
std::vector<lw::Matmul> make_dense_layer(TimedGpu & gpu, uint8_t * next, WeightType type, WeightType down_type, int tokens) {
    std::vector<lw::Matmul> ops = {make_matmul(gpu, next, type, 4096, {4096, 1024, 1024}, tokens),
                                   make_matmul(gpu, next, type, 4096, {4096}, tokens),
                                   make_matmul(gpu, next, type, 4096, {14336, 14336}, tokens),
                                   make_matmul(gpu, next, down_type, 14336, {4096}, tokens)};
    ops[0].norm = ops[2].norm = {gpu.get_buffer(3) + (1 << 20), 1e-5f};
    ops[1].matrices[0].addends[0] = ops[3].matrices[0].addends[0] = {gpu.get_buffer(2), 4096};
    return ops;
}

void run_attention(TimedGpu & gpu, uint8_t * layer, int keys, int sequences) {
    uint8_t * const k = layer + layer_bytes/2, * const v = k + layer_bytes/4;
    lw::RopeAndStore rope{sequences, 128, {gpu.get_buffer(1), 32, 4096}, {gpu.get_buffer(2), 8, 1024},
        {gpu.get_buffer(3), 8, 1024}};
    rope.rotation = {reinterpret_cast<int32_t *>(gpu.zeros), nullptr, 128, false, 0.8f, 1, 0, 0, 0, 1};
    rope.q_output = gpu.get_buffer(1);
    rope.k_cache  = {reinterpret_cast<uint16_t *>(k), 1024, gpu.zeros};
    rope.v_cache  = {reinterpret_cast<uint16_t *>(v), 1024, gpu.zeros};
    lw::run_rope_and_store(gpu, rope);

    lw::Attention op{128, 32, 8, sequences, keys, gpu.get_buffer(1), 128, 4096};
    op.k      = {k, 2048, 256, size_t(keys)*2048};
    op.v      = {v, 2048, 256, size_t(keys)*2048};
    op.mask   = reinterpret_cast<uint16_t *>(gpu.zeros);
    op.scale  = 0.1f;
    op.output = gpu.get_buffer(0);
    lw::run_attention(gpu, op);
    gpu.has_spacer = false;
}

void report_dense(TimedGpu & gpu, WeightType type, WeightType down_type, int tokens) {
    const auto make = [&](uint8_t * layer) { return make_dense_layer(gpu, layer, type, down_type, tokens); };
    size_t     bytes = 0;
    for (int index = 0; index < 4; index++) {
        bytes += count_bytes(make(gpu.weights)[index]);
        printf("%6.1f", gpu.time_layer([&](uint8_t * layer) { lw::run_gemv(gpu, make(layer)[index]); }));
    }
    const double microseconds = gpu.time_layer([&](uint8_t * layer) {
        const std::vector<lw::Matmul> ops = make(layer);
        for (int index = 0; index < 4; index++) {
            lw::run_gemv(gpu, ops[index]);
            if (index == 0) {
                run_attention(gpu, layer, 256, tokens);
            }
        }
    });
    printf(" us for QKV, output, gate and up, down; the layer %.1f us, %.2f TB/s\n", microseconds, bytes/microseconds/1e6);
}

// With the sizes of Qwen3 30B A3B.
void report_experts(TimedGpu & gpu, WeightType type, int tokens) {
    constexpr int        experts = 128, slots = 8;
    std::mt19937         generator(1);
    std::vector<int32_t> ids(tokens*slots);
    std::generate(ids.begin(), ids.end(), [&] { return generator() % experts; });
    const int32_t * device_ids = upload(ids);
    for (const bool is_down : {false, true}) {
        printf("%8.1f", gpu.time_layer([&](uint8_t * layer) {
            lw::Matmul op = is_down ? make_matmul(gpu, layer, type, 768, {2048}, tokens, experts) :
                                      make_matmul(gpu, layer, type, 2048, {768, 768}, tokens, experts);
            op.routing = {device_ids, slots, slots, experts, is_down};
            tokens <= lw::max_decode_tokens ? lw::run_gemv(gpu, op) : lw::run_grouped_gemm(gpu, op);
        }));
    }
    printf(" us for gate and up, down\n");
}

}  // namespace

int main(int count, char ** arguments) {
    const auto start_row = [&](const std::string & title) {
        return (count < 2 || title.find(arguments[1]) != std::string::npos) && printf("%-28s", title.c_str());
    };
    const char * const names[] = {"Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "MXFP4"};

    TimedGpu gpu;
    for (int type = 0; type < 6; type++) {
        if (start_row(std::string("dense x1 ") + names[type])) {
            report_dense(gpu, WeightType(type), WeightType(type), 1);
        }
    }
    for (const int tokens : {1, 2, 4, 8}) {
        if (start_row("dense x" + std::to_string(tokens) + " Q4_K, Q6_K down")) {
            report_dense(gpu, WeightType::q4_K, WeightType::q6_K, tokens);
        }
    }
    for (const int keys : {256, 512, 1024, 4096, 16384}) {
        if (start_row("attention to " + std::to_string(keys))) {
            printf("%8.1f us with RoPE\n", gpu.time_layer([&](uint8_t * layer) { run_attention(gpu, layer, keys, 1); }));
        }
    }
    for (const WeightType type : {WeightType::q4_K, WeightType::q6_K}) {
        for (const int tokens : {1, 8, 64, 512, 2048}) {
            if (start_row("experts x" + std::to_string(tokens) + " " + names[int(type)])) {
                report_experts(gpu, type, tokens);
            }
        }
    }
}

// Matmul of quantized weights with a large batch, as in prompt processing (prefill): convert both sides to BF16, and
// let cuBLAS multiply.
//
// MMQ's int8 instructions reach less than a third of what cuBLAS gets from Hopper's warpgroup instructions.
// Dequantizing costs the same for any batch, hence a minimum batch size. BF16 has F32's range, and loses less than
// MMQ's 8-bit activations do.
//
// Formula: dst[token][row] = sum over k of bf16(weights[row][k]) * bf16(activations[token][k]), summed in F32.
// A SwiGLU feed-forward network (FFN) is fused: dst = down(silu(gate(x)) * up(x)), with BF16 between the matmuls.
//
// Layout: the weights stay quantized in VRAM. One allocation from the stream's pool holds, row-major in BF16,
//   matmul:   activations | a slice of the weights' rows
//   FFN:      activations | gate(x) | up(x) | a slice of the weights' rows
//
// Loop nest:
//   convert the activations to BF16               dense_to_bf16
//   for each slice of the weights' rows           mul_mat_by_slices
//     dequantize the slice to BF16                dense_to_bf16
//     multiply it with all the activations        cublasGemmEx
//
// Registers: the kernels here are elementwise. A thread makes 8 consecutive values, which are 4 registers and one
// 16-byte store. On sm_90 each kernel takes 18 to 27 registers, with no spills and no shared memory.
#include "dense.cuh"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int64_t default_min_batch = 128;                // the smallest at which every type gained on an H200
constexpr size_t  slice_bytes       = size_t(128) << 20;  // of BF16 weights at a time; less was slower
constexpr size_t  reserve_bytes     = size_t(256) << 20;  // of VRAM, left for cuBLAS's own kernels and workspace
constexpr int     threads_per_block = 256;

// One thread's values, so that a warp writes 512 contiguous bytes. Sizes called `vectors` count these.
struct alignas(16) bf16x8 {
    nv_bfloat162 pairs[4];
};

// Element i is value_of(i), rounded to nearest.
template <typename ValueOf> __device__ __forceinline__ bf16x8 make_bf16x8(ValueOf value_of) {
    bf16x8 result;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        result.pairs[i] = __floats2bfloat162_rn(value_of(2*i), value_of(2*i + 1));
    }
    return result;
}

// Eight bytes of a quantized block, loaded as Words, which must not be more aligned than the block is.
template <typename Word> struct packed_bytes {
    Word words[8/sizeof(Word)];

    __device__ __forceinline__ explicit packed_bytes(const void * src) {
#pragma unroll
        for (int i = 0; i < int(8/sizeof(Word)); i++) {
            words[i] = static_cast<const Word *>(src)[i];
        }
    }

    __device__ __forceinline__ int operator[](int i) const {
        return (words[i/sizeof(Word)] >> (8*(i % sizeof(Word)))) & 0xFF;
    }
};

// The scale (x) and min (y) of one group of 32 weights in a Q4_K or Q5_K block. Each has 6 bits in `packed`.
__device__ __forceinline__ float2 unpack_scale_min(half2 dm, const uint8_t * packed, int group) {
    const int i       = group % 4;
    const int nibbles = packed[i + 8];
    const int scale   = group < 4 ? packed[i] & 63     : (nibbles & 15) | (packed[i] >> 6) << 4;
    const int minimum = group < 4 ? packed[i + 4] & 63 : (nibbles >> 4) | (packed[i + 4] >> 6) << 4;
    return make_float2(__low2float(dm)*scale, __high2float(dm)*minimum);
}

// Each overload converts the 8 values of a block from index `first` on, which is a multiple of 8.
__device__ __forceinline__ bf16x8 to_bf16x8(const block_q4_0 & block, int first) {
    const packed_bytes<uint16_t> qs(block.qs + first % 16);
    const float d = block.d;
    return make_bf16x8([&](int i) {
        const int quant = (qs[i] >> (first/16*4)) & 15;
        return d*(quant - 8);
    });
}

__device__ __forceinline__ bf16x8 to_bf16x8(const block_q8_0 & block, int first) {
    const packed_bytes<uint16_t> qs(block.qs + first);
    const float d = block.d;
    return make_bf16x8([&](int i) { return d*int8_t(qs[i]); });
}

__device__ __forceinline__ bf16x8 to_bf16x8(const block_q4_K & block, int first) {
    const int group = first/32;
    const packed_bytes<uint32_t> qs(block.qs + group/2*32 + first % 32);
    const float2 scale_min = unpack_scale_min(block.dm, block.scales, group);
    return make_bf16x8([&](int i) {
        const int quant = (qs[i] >> (group % 2*4)) & 15;
        return scale_min.x*quant - scale_min.y;
    });
}

__device__ __forceinline__ bf16x8 to_bf16x8(const block_q5_K & block, int first) {
    const int group = first/32;
    const packed_bytes<uint32_t> qs(block.qs + group/2*32 + first % 32);
    const packed_bytes<uint32_t> qh(block.qh + first % 32);
    const float2 scale_min = unpack_scale_min(block.dm, block.scales, group);
    return make_bf16x8([&](int i) {
        const int low  = (qs[i] >> (group % 2*4)) & 15;
        const int high = (qh[i] >> group) & 1;
        return scale_min.x*(low | high << 4) - scale_min.y;
    });
}

__device__ __forceinline__ bf16x8 to_bf16x8(const block_q6_K & block, int first) {
    const int side    = first/128;     // which half of the block
    const int quarter = first/32 % 4;  // of that half
    const packed_bytes<uint16_t> ql(block.ql + side*64 + first % 64);
    const packed_bytes<uint16_t> qh(block.qh + side*32 + first % 32);
    const float scale = float(block.d)*block.scales[first/16];
    return make_bf16x8([&](int i) {
        const int low  = (ql[i] >> (quarter/2*4)) & 15;
        const int high = (qh[i] >> (2*quarter)) & 3;
        return scale*((low | high << 4) - 32);
    });
}

// F32 activations, treated as one more format with blocks of 8.
struct alignas(16) block_f32 {
    float4 low, high;
};

__device__ __forceinline__ bf16x8 to_bf16x8(const block_f32 & block, int) {
    const float4 low  = block.low;
    const float4 high = block.high;
    const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    return make_bf16x8([&](int i) { return values[i]; });
}

template <typename Block, int block_size>
__global__ void dense_to_bf16(const void * __restrict__ src, bf16x8 * __restrict__ dst, int64_t vectors) {
    constexpr int vectors_per_block = block_size/8;
    const int64_t i = int64_t(blockIdx.x)*threads_per_block + threadIdx.x;
    if (i < vectors) {
        const Block & block = static_cast<const Block *>(src)[uint64_t(i)/vectors_per_block];
        dst[i] = to_bf16x8(block, threadIdx.x % vectors_per_block*8);
    }
}

// gate = silu(gate)*up, in place.
__global__ void dense_swiglu(bf16x8 * __restrict__ gate, const bf16x8 * __restrict__ up, int64_t vectors) {
    const int64_t i = int64_t(blockIdx.x)*threads_per_block + threadIdx.x;
    if (i < vectors) {
        const bf16x8 gates = gate[i];
        const bf16x8 ups   = up[i];
        const auto element = [](const bf16x8 & vector, int j) {
            return j % 2 ? __high2float(vector.pairs[j/2]) : __low2float(vector.pairs[j/2]);
        };
        gate[i] = make_bf16x8([&](int j) {
            const float silu = element(gates, j)/(1.0f + expf(-element(gates, j)));
            return silu*element(ups, j);
        });
    }
}

using to_bf16_kernel = void (*)(const void *, bf16x8 *, int64_t);

// Null for a type that is not supported.
to_bf16_kernel find_to_bf16_kernel(ggml_type type) {
    switch (type) {
        case GGML_TYPE_F32:  return dense_to_bf16<block_f32, 8>;
        case GGML_TYPE_Q4_0: return dense_to_bf16<block_q4_0, QK4_0>;
        case GGML_TYPE_Q8_0: return dense_to_bf16<block_q8_0, QK8_0>;
        case GGML_TYPE_Q4_K: return dense_to_bf16<block_q4_K, QK_K>;
        case GGML_TYPE_Q5_K: return dense_to_bf16<block_q5_K, QK_K>;
        case GGML_TYPE_Q6_K: return dense_to_bf16<block_q6_K, QK_K>;
        default:             return nullptr;
    }
}

unsigned count_thread_blocks(int64_t vectors) {
    return (vectors + threads_per_block - 1)/threads_per_block;
}

void convert_rows_to_bf16(ggml_backend_cuda_context & ctx, const ggml_tensor * src, int64_t first_row, int64_t rows,
                          bf16x8 * dst) {
    const int64_t vectors = rows*src->ne[0]/8;
    find_to_bf16_kernel(src->type)<<<count_thread_blocks(vectors), threads_per_block, 0, ctx.stream()>>>(
        static_cast<const char *>(src->data) + first_row*ggml_row_size(src->type, src->ne[0]), dst, vectors);
    CUDA_CHECK(cudaGetLastError());
}

// All of the rows, or a multiple of 256, so that every slice's results are aligned for cuBLAS.
int64_t count_slice_rows(const ggml_tensor * weights) {
    const int64_t rows_that_fit = slice_bytes/(weights->ne[0]*sizeof(nv_bfloat16));
    return std::min(weights->ne[1], std::max<int64_t>(256, rows_that_fit/256*256));
}

int64_t count_slice_vectors(const ggml_tensor * weights) {
    return count_slice_rows(weights)*weights->ne[0]/8;
}

// `slice` is scratch memory for the dequantized weights. `dst_type` is F32 or BF16.
void mul_mat_by_slices(ggml_backend_cuda_context & ctx, const ggml_tensor * weights, bf16x8 * slice,
                       const bf16x8 * activations, int64_t tokens, void * dst, ggml_type dst_type) {
    const int64_t k          = weights->ne[0];
    const int64_t rows       = weights->ne[1];
    const int64_t slice_rows = count_slice_rows(weights);
    const float alpha = 1;
    const float beta  = 0;
    for (int64_t first_row = 0; first_row < rows; first_row += slice_rows) {
        const int64_t row_count = std::min(slice_rows, rows - first_row);
        convert_rows_to_bf16(ctx, weights, first_row, row_count, slice);
        CUBLAS_CHECK(cublasGemmEx(ctx.cublas_handle(), CUBLAS_OP_T, CUBLAS_OP_N, row_count, tokens, k,
            &alpha, slice, CUDA_R_16BF, k, activations, CUDA_R_16BF, k,
            &beta, static_cast<char *>(dst) + first_row*ggml_type_size(dst_type),
            dst_type == GGML_TYPE_F32 ? CUDA_R_32F : CUDA_R_16BF, rows,
            CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP));
    }
}

// Whether the pool can provide this much scratch memory. It aborts when it cannot grow, and MMQ needs far less.
// The driver is asked only for a size above the largest that this stream has been granted.
bool check_free_vram(ggml_backend_cuda_context & ctx, int64_t vectors) {
    const size_t bytes = vectors*sizeof(bf16x8);
    size_t & granted_bytes = ctx.dense_bytes[ctx.curr_stream_no];
    if (bytes > granted_bytes) {
        size_t free  = 0;
        size_t total = 0;
        CUDA_CHECK(cudaMemGetInfo(&free, &total));
        if (free < bytes + reserve_bytes) {
            return false;
        }
        granted_bytes = bytes;
    }
    return true;
}

// Keeps each part of the scratch memory on a boundary of 256 bytes.
int64_t pad_vectors(int64_t vectors) {
    return GGML_PAD(vectors, 16);
}

// The smallest batch that goes to cuBLAS at compute capability `cc`, or 0 for never.
// The environment variables apply from Ampere on. The default applies only on Hopper, where a gain was measured.
int64_t get_min_batch(int cc) {
    static const int64_t configured = [] {  // -1 if it is not set
        const char * kernels = getenv("GGML_CUDA_LW_KERNELS");
        if (kernels && strcmp(kernels, "0") == 0) {
            return int64_t(0);
        }
        const char * text = getenv("GGML_CUDA_DENSE_MIN_BATCH");
        if (!text || !*text) {
            return int64_t(-1);
        }
        char * end = nullptr;
        const int64_t value = strtoll(text, &end, 10);
        if (*end || value < 0) {
            GGML_LOG_WARN("GGML_CUDA_DENSE_MIN_BATCH must be a number of tokens, or 0 for never, not '%s'\n", text);
            return int64_t(-1);
        }
        return value;
    }();
    if (!GGML_CUDA_CC_IS_NVIDIA(cc) || cc < GGML_CUDA_CC_AMPERE) {
        return 0;
    }
    return configured >= 0            ? configured
         : cc == GGML_CUDA_CC_HOPPER  ? default_min_batch
                                      : 0;
}

}  // namespace

bool ggml_cuda_dense_suits(const ggml_tensor * node, int device) {
    const int64_t min_batch = get_min_batch(ggml_cuda_info().devices[device].cc);
    if (min_batch == 0 || node->op != GGML_OP_MUL_MAT || ggml_nrows(node) < min_batch) {
        return false;
    }
    const ggml_tensor * weights     = node->src[0];
    const ggml_tensor * activations = node->src[1];
    return ggml_is_quantized(weights->type) && find_to_bf16_kernel(weights->type) && ggml_is_matrix(weights) &&
        activations->type == GGML_TYPE_F32 && node->type == GGML_TYPE_F32 &&
        ggml_prec_get_src(node, 1) != GGML_PREC_F32 &&  // the model allows its activations to be rounded
        ggml_is_contiguous(weights) && ggml_is_contiguous(activations) && ggml_is_contiguous(node) &&
        uintptr_t(activations->data) % alignof(block_f32) == 0 &&
        ggml_get_op_params_i32(node, 1) == GGML_HINT_NONE;
}

bool ggml_cuda_dense_mul_mat(ggml_backend_cuda_context & ctx, ggml_tensor * node) {
    if (!ggml_cuda_dense_suits(node, ctx.device)) {
        return false;
    }
    const ggml_tensor * weights     = node->src[0];
    const ggml_tensor * activations = node->src[1];

    const int64_t tokens             = ggml_nrows(activations);
    const int64_t activation_vectors = pad_vectors(ggml_nelements(activations)/8);
    const int64_t scratch_vectors    = activation_vectors + count_slice_vectors(weights);
    if (!check_free_vram(ctx, scratch_vectors)) {
        return false;
    }
    ggml_cuda_pool_alloc<bf16x8> scratch(ctx.pool(), scratch_vectors);
    convert_rows_to_bf16(ctx, activations, 0, tokens, scratch.get());
    bf16x8 * slice = scratch.get() + activation_vectors;
    mul_mat_by_slices(ctx, weights, slice, scratch.get(), tokens, node->data, GGML_TYPE_F32);
    return true;
}

// The hidden activations between the matmuls stay in BF16, which saves more than half of their memory traffic.
bool ggml_cuda_dense_feed_forward(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first) {
    if (!ggml_cuda_dense_suits(graph->nodes[first], ctx.device) ||
        !ggml_can_fuse_subgraph(graph, first, {GGML_OP_MUL_MAT, GGML_OP_MUL_MAT, GGML_OP_GLU, GGML_OP_MUL_MAT},
                                {first + 3})) {
        return false;
    }
    // The gate and up matmuls may come in either order.
    const ggml_tensor * mul_mat_a   = graph->nodes[first];
    const ggml_tensor * mul_mat_b   = graph->nodes[first + 1];
    const ggml_tensor * glu         = graph->nodes[first + 2];
    const ggml_tensor * down        = graph->nodes[first + 3];
    const ggml_tensor * gate        = glu->src[0];
    const ggml_tensor * up          = glu->src[1];
    const ggml_tensor * activations = mul_mat_a->src[1];
    const bool is_ffn = ((gate == mul_mat_a && up == mul_mat_b) || (gate == mul_mat_b && up == mul_mat_a)) &&
        mul_mat_b->src[1] == activations &&
        down->src[1] == glu;
    if (!is_ffn ||
        ggml_get_glu_op(glu) != GGML_GLU_OP_SWIGLU ||
        ggml_get_op_params_i32(glu, 1) != 0 ||  // the GLU's operands are swapped
        !ggml_cuda_dense_suits(mul_mat_b, ctx.device) ||
        !ggml_cuda_dense_suits(down, ctx.device)) {
        return false;
    }

    const int64_t tokens             = ggml_nrows(activations);
    const int64_t hidden_vectors     = ggml_nelements(glu)/8;
    const int64_t activation_vectors = pad_vectors(ggml_nelements(activations)/8);
    const int64_t scratch_vectors    = activation_vectors + 2*pad_vectors(hidden_vectors) +
        std::max(count_slice_vectors(up->src[0]), count_slice_vectors(down->src[0]));
    if (!check_free_vram(ctx, scratch_vectors)) {
        return false;
    }
    ggml_cuda_pool_alloc<bf16x8> scratch(ctx.pool(), scratch_vectors);
    bf16x8 * x_bf16    = scratch.get();
    bf16x8 * gate_bf16 = x_bf16 + activation_vectors;
    bf16x8 * up_bf16   = gate_bf16 + pad_vectors(hidden_vectors);
    bf16x8 * slice     = up_bf16 + pad_vectors(hidden_vectors);

    // The activations are copied before the result is written, so the two may share their memory.
    convert_rows_to_bf16(ctx, activations, 0, tokens, x_bf16);
    mul_mat_by_slices(ctx, gate->src[0], slice, x_bf16, tokens, gate_bf16, GGML_TYPE_BF16);
    mul_mat_by_slices(ctx, up->src[0], slice, x_bf16, tokens, up_bf16, GGML_TYPE_BF16);
    dense_swiglu<<<count_thread_blocks(hidden_vectors), threads_per_block, 0, ctx.stream()>>>(
        gate_bf16, up_bf16, hidden_vectors);
    CUDA_CHECK(cudaGetLastError());
    mul_mat_by_slices(ctx, down->src[0], slice, gate_bf16, tokens, down->data, GGML_TYPE_F32);
    return true;
}

// The kernels of each quantized format, behind pointers, so that the code that divides the work exists only once.
#pragma once

#include "columns.h"
#include "gemm.h"
#include "gemv.h"

namespace lw {
namespace {

struct MatmulKernels {
    decltype(&quantize_superblock<32>) quantize;
    bool has_mins;
    float offset_factor;
    RowKernels gemv;
    PanelKernels gemm;
};

template <typename Format> constexpr MatmulKernels list_kernels(RowKernels gemv) {
    return {quantize_superblock<Format::group_size>,
            Format::has_mins,
            Format::has_mins ? -1 : -Format::zero_point,
            gemv,
            {Format::group_size, superblock_bytes<Format>, unpack_superblock<Format>,
             accumulate_tile<Format::group_size, Format::has_mins, DotOf<Format>>}};
}

template <typename Format>
constexpr MatmulKernels kernels_of = list_kernels<Format>({dot_rows<Format, 1>, dot_rows<Format, shared_columns>});

// Null if quants.h has no such format.
const MatmulKernels *find_kernels(ggml_type type) {
    switch (type) {
    case GGML_TYPE_Q4_0: return &kernels_of<Q4_0>;
    case GGML_TYPE_Q5_0: return &kernels_of<Q5_0>;
    case GGML_TYPE_Q8_0: return &kernels_of<Q8_0>;
    case GGML_TYPE_IQ4_NL: return &kernels_of<IQ4_NL>;
    case GGML_TYPE_IQ4_XS: return &kernels_of<IQ4_XS>;
    case GGML_TYPE_MXFP4: return &kernels_of<MXFP4>;
    case GGML_TYPE_Q2_K: return &kernels_of<Q2_K>;
    case GGML_TYPE_Q3_K: return &kernels_of<Q3_K>;
    case GGML_TYPE_Q4_K: return &kernels_of<Q4_K>;
    case GGML_TYPE_Q5_K: return &kernels_of<Q5_K>;
    case GGML_TYPE_Q6_K: return &kernels_of<Q6_K>;
    default: return nullptr;
    }
}

// For a matmul that needs no GEMV. Without VNNI, quants that fill a byte would cost more than they save.
const MatmulKernels *find_gemm_kernels(ggml_type type) {
    static constexpr MatmulKernels prescaled = list_kernels<PrescaledQ3_K>({});
    return has_vnni && type == GGML_TYPE_Q3_K ? &prescaled : find_kernels(type);
}

// What a matmul keeps in ggml's work buffer.
struct MatmulWork {
    MatmulWork(const ggml_tensor *node, int threads, char *start)
        : superblocks(ceil_div(node->src[0]->ne[0], superblock_size)),
          column_stride(find_column_stride(node)),
          panels(reinterpret_cast<Panel *>(start)),
          activations(reinterpret_cast<QuantizedActivations *>(panels + threads)),
          columns(reinterpret_cast<Column *>(activations + ggml_nrows(node->src[1]) * column_stride)),
          end(reinterpret_cast<char *>(columns + ggml_nrows(node))) {}

    // It is odd, or the same superblock of all columns would compete for a few sets of the caches.
    static int64_t find_column_stride(const ggml_tensor *node) { return ceil_div(node->src[0]->ne[0], superblock_size) | 1; }

    static size_t count_bytes(const ggml_tensor *node, int threads) {
        const size_t column_bytes = find_column_stride(node) * sizeof(QuantizedActivations);
        return threads * sizeof(Panel) + ggml_nrows(node->src[1]) * column_bytes + ggml_nrows(node) * sizeof(Column);
    }

    const int64_t superblocks;                // in a column
    const int64_t column_stride;              // in superblocks
    Panel *const panels;                      // one for each thread
    QuantizedActivations *const activations;  // [column of src1][superblock]
    Column *const columns;                    // one for each column of the result
    char *const end;
};

// Quantizes the superblocks of `source` from `index` to `end`, which count through all of its columns.
void quantize_activations(const MatmulKernels &kernels, const ggml_tensor *source, int64_t index, int64_t end,
                          QuantizedActivations *activations, int64_t column_stride) {
    const int64_t blocks = source->ne[0] / block_size;
    const int64_t superblocks = ceil_div(blocks, blocks_per_superblock);
    while (index < end) {
        const float *values = get_column(source, index / superblocks);
        QuantizedActivations *column = activations + index / superblocks * column_stride;
        for (int64_t superblock = index % superblocks; superblock < superblocks && index < end; superblock++, index++) {
            const int64_t blocks_left = blocks - superblock * blocks_per_superblock;
            kernels.quantize(values + superblock * superblock_size, static_cast<int>(min(blocks_per_superblock, blocks_left)),
                             kernels.offset_factor, column[superblock]);
        }
    }
}

// Quantizes this thread's share of the superblocks of `source`.
void quantize_share(const MatmulKernels &kernels, const ggml_compute_params *params, const ggml_tensor *source,
                    const MatmulWork &work) {
    const int64_t count = ggml_nrows(source) * work.superblocks;
    quantize_activations(kernels, source, count * params->ith / params->nth, count * (params->ith + 1) / params->nth,
                         work.activations, work.column_stride);
}

}  // namespace
}  // namespace lw

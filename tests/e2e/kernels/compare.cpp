// Compares our kernels with plain sums in double precision, for seeded shapes. Prints each case and its error.
// Every buffer ends at a guard page, so that reading or writing past it is fatal.
#ifdef _WIN32
#define NOMINMAX 1
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#include <algorithm>
#include <atomic>
#include <barrier>
#include <cmath>
#include <complex>
#include <cstdio>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "flash_attn.cpp"
#include "hadamard.cpp"
#include "kernels.cpp"
#include "mul_mat.cpp"
#include "mul_mat_bf16.cpp"
#include "rms_norm.cpp"
#include "rope.cpp"

struct ggml_threadpool {
    std::barrier<> barrier;
    std::atomic<int> chunk;
};

static bool numa;
extern "C" bool ggml_is_numa() { return numa; }
void ggml_barrier(ggml_threadpool *pool) { pool->barrier.arrive_and_wait(); }
void ggml_threadpool_chunk_set(ggml_threadpool *pool, int value) { pool->chunk = value; }
int ggml_threadpool_chunk_add(ggml_threadpool *pool, int value) { return pool->chunk.fetch_add(value); }

#ifdef __AMX_TILE__
#include <sys/syscall.h>
#include <unistd.h>

ggml_backend_buffer_type_t ggml_backend_amx_buffer_type() {
    constexpr int request_permission = 0x1023, tile_data = 18;
    GGML_ASSERT(syscall(SYS_arch_prctl, request_permission, tile_data) == 0);
    return ggml_backend_cpu_buffer_type();
}

// AMX multiplies operands that are rounded to BF16.
static void round_operands(const ggml_tensor *node, std::vector<float> &values) {
    for (float &each : values) {
        each = lw::amx::takes_quantized(node) ? ggml_bf16_to_fp32(ggml_fp32_to_bf16(each)) : each;
    }
}
#else
static void round_operands(const ggml_tensor *, std::vector<float> &) {}
#endif

static std::mt19937 random_bits(1);
static ggml_context *context = ggml_init({64 << 20, nullptr, true});

static int64_t one_of(std::initializer_list<int> values) { return values.begin()[random_bits() % values.size()]; }
static float normal() { return std::normal_distribution<float>()(random_bits); }

// Filled with NaN, which then shows wherever a kernel leaves a result out or trusts the work buffer.
static void *allocate_guarded(size_t size) {
    const size_t padded = GGML_PAD(size, 4096);
#ifdef _WIN32
    char *start = static_cast<char *>(VirtualAlloc(nullptr, padded + 4096, MEM_RESERVE, PAGE_NOACCESS));
    VirtualAlloc(start, padded, MEM_COMMIT, PAGE_READWRITE);
#else
    char *start = static_cast<char *>(mmap(nullptr, padded + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(start + padded, 4096, PROT_NONE);
#endif
    return std::memset(start + padded - size, 0xff, size);
}

static ggml_tensor *make_tensor(ggml_type type, int64_t a, int64_t b, int64_t c, int64_t d, std::vector<float> &values) {
    ggml_tensor *result = ggml_new_tensor_4d(context, type, a, b, c, d);
    result->data = allocate_guarded(ggml_nbytes(result));
    ggml_quantize_chunk(type, values.data(), result->data, 0, b * c * d, a, nullptr);
    if (type != GGML_TYPE_F32) {
        ggml_get_type_traits(type)->to_float(result->data, values.data(), values.size());
    }
    return result;
}

template <typename Make> static std::vector<float> generate_values(size_t count, Make make) {
    std::vector<float> values(count);
    std::generate(values.begin(), values.end(), make);
    return values;
}

// Runs the node, and returns the normalized mean squared error (NMSE) of its result.
static double measure_error(ggml_tensor *node, const std::vector<double> &expected,
                            const std::function<bool(const ggml_compute_params *, ggml_tensor *)> &compute = lw_kernels_compute) {
    const int threads = one_of({1, 2, 3, 4});
    numa = one_of({0, 0, 1});
    node->data = allocate_guarded(ggml_nbytes(node));
    const size_t size = std::max<size_t>(1, lw_kernels_work_size(node, threads));
    void *work = allocate_guarded(size);
    ggml_threadpool pool{std::barrier<>(threads), 0};
    std::vector<std::thread> running;
    for (int i = 0; i < threads; i++) {
        running.emplace_back([&, i] {
            const ggml_compute_params params{i, threads, size, work, &pool, false};
            GGML_ASSERT(compute(&params, node));
        });
    }
    for (std::thread &each : running) {
        each.join();
    }
    double squared_error = 0, squared_norm = 1e-30;
    for (size_t i = 0; i < expected.size(); i++) {
        squared_error += std::pow(static_cast<float *>(node->data)[i] - expected[i], 2);
        squared_norm += expected[i] * expected[i];
    }
    return squared_error / squared_norm;
}

static int64_t choose_depth(ggml_type type) {
    return ggml_blck_size(type) <= 32 ? one_of({64, 192, 256, 384, 576, 1408}) : one_of({256, 768, 1280});
}

// Extreme weights and activations would overflow 16-bit sums.
static std::vector<float> generate_weights(size_t count, bool extreme) {
    return generate_values(count, [&] { return extreme ? (random_bits() % 32 ? 1 : -1) : normal(); });
}

// Integers up to 127, times a factor for each block, are quantized without loss. With a power of 2, so are they in BF16.
static std::vector<float> generate_activations(size_t count, ggml_type weight_type, bool extreme) {
    std::vector<float> activations = generate_values(count, [&] { return extreme ? 127 : int(random_bits() % 255) - 127; });
    for (size_t block = 0; block < count; block += 32) {
        activations[block + random_bits() % 32] = one_of({127, -127});
        const float exponent = weight_type == GGML_TYPE_BF16 ? std::round(normal()) : normal();
        const float factor = block && random_bits() % 16 == 0 ? 0 : std::exp2(exponent);
        std::transform(&activations[block], &activations[block] + 32, &activations[block], [&](float each) { return each * factor; });
    }
    return activations;
}

static void check_mul_mat(ggml_type type, int64_t depth, int64_t rows, int64_t columns, int64_t planes, bool extreme) {
    std::vector<float> weights = generate_weights(depth * rows, extreme);
    std::vector<float> activations = generate_activations(depth * columns * planes, type, extreme);
    if (rows * columns * planes == 1) {  // a lone result that cancels to nearly 0 has no meaningful relative error
        std::transform(activations.begin(), activations.end(), weights.begin(), activations.begin(), [](float a, float w) { return std::copysign(a, w); });
    }
    ggml_tensor *node = ggml_mul_mat(context, make_tensor(type, depth, rows, 1, 1, weights), make_tensor(GGML_TYPE_F32, depth, columns, planes, 1, activations));
    round_operands(node, weights);
    round_operands(node, activations);
    std::vector<double> expected(rows * columns * planes);
    for (size_t i = 0; i < expected.size(); i++) {
        for (int64_t k = 0; k < depth; k++) {
            expected[i] += double(weights[i % rows * depth + k]) * activations[i / rows * depth + k];
        }
    }
    std::printf("%s %ldx%ldx%ldx%ld %g\n", ggml_type_name(type), depth, rows, columns, planes, measure_error(node, expected));
}

static void check_mul_mat(ggml_type type, bool extreme) {
    const int64_t depth = choose_depth(type), rows = depth > 256 ? one_of({1, 15, 32, 77}) : one_of({1, 15, 32, 290});
    const int64_t planes = one_of({1, 1, 2});
    const int64_t columns = type == GGML_TYPE_BF16 ? one_of({9, 12, 33, 301}) : one_of({1, 1, 2, 3, 4, 7, 8, 9, 33, 301});
    check_mul_mat(type, depth, rows, columns, planes, extreme);
}

// The last expert gets no token, the first gets most, a token may name an expert twice, and -1 names none.
static void check_experts(ggml_type type) {
    const int64_t depth = ggml_blck_size(type) == 32 ? one_of({64, 320}) : one_of({256, 512}), rows = one_of({1, 33, 33, 290});
    const int64_t experts = one_of({3, 8}), slots = one_of({1, 2, 4}), source_slots = one_of({0, 1}) ? 1 : slots;
    const int64_t tokens = rows > 100 ? one_of({1, 20}) : one_of({1, 3, 20, 150});
    std::vector<float> weights = generate_weights(depth * rows * experts, false);
    std::vector<float> activations = generate_activations(depth * source_slots * tokens, type, false);
    ggml_tensor *ids = ggml_new_tensor_2d(context, GGML_TYPE_I32, slots, tokens);
    int32_t *chosen = static_cast<int32_t *>(ids->data = allocate_guarded(ggml_nbytes(ids)));
    std::generate(chosen, chosen + slots * tokens, [&] { return random_bits() % 2 ? 0 : int32_t(random_bits() % experts) - 1; });
    ggml_tensor *node = ggml_mul_mat_id(context, make_tensor(type, depth, rows, experts, 1, weights),
                                        make_tensor(GGML_TYPE_F32, depth, source_slots, tokens, 1, activations), ids);
    std::vector<double> expected(rows * slots * tokens);
    for (size_t i = 0; i < expected.size(); i++) {
        const int64_t choice = i / rows, column = choice / slots * source_slots + choice % source_slots;
        for (int64_t k = 0; chosen[choice] >= 0 && k < depth; k++) {
            expected[i] += double(weights[(chosen[choice] * rows + i % rows) * depth + k]) * activations[column * depth + k];
        }
    }
    std::printf("experts-%s %ldx%ldx%ldx%ld %g\n", ggml_type_name(type), depth, rows, slots, tokens, measure_error(node, expected));
}

static void check_hadamard() {
    const int64_t size = one_of({16, 64, 256}), columns = one_of({1, 7});
    std::vector<float> matrix = generate_values(size * size, [&, at = int64_t{0}]() mutable {
        const int64_t row = at / size, column = at++ % size;
        return (__builtin_parityll(row & column) ? -1 : 1) / std::sqrt(float(size));
    });
    std::vector<float> values = generate_values(size * columns, normal);
    ggml_tensor *node = ggml_mul_mat(context, make_tensor(GGML_TYPE_F32, size, size, 1, 1, matrix), make_tensor(GGML_TYPE_F32, size, columns, 1, 1, values));
    ggml_mul_mat_set_hint(node, GGML_HINT_SRC0_IS_HADAMARD);
    std::vector<double> expected(size * columns);
    for (size_t i = 0; i < expected.size(); i++) {
        for (int64_t k = 0; k < size; k++) {
            expected[i] += double(matrix[i % size * size + k]) * values[i / size * size + k];
        }
    }
    std::printf("hadamard %ldx%ld %g\n", size, columns, measure_error(node, expected));
}

static void check_scaled_norm() {
    const int64_t size = one_of({16, 80, 576}), heads = one_of({1, 3}), tokens = one_of({1, 7});
    const float epsilon = 1e-5f, magnitude = std::pow(10.0f, one_of({-3, 0, 4}));
    std::vector<float> values = generate_values(size * heads * tokens, [&] { return magnitude * normal(); }), weights = generate_values(size, normal);
    ggml_tensor *norm = ggml_rms_norm(context, make_tensor(GGML_TYPE_F32, size, heads, tokens, 1, values), epsilon);
    ggml_tensor *node = ggml_mul(context, norm, make_tensor(GGML_TYPE_F32, size, 1, 1, 1, weights));
    std::vector<double> expected(values.size());
    for (size_t first = 0; first < values.size(); first += size) {
        double squares = 0;
        for (int64_t i = 0; i < size; i++) {
            squares += std::pow(double(values[first + i]), 2);
        }
        for (int64_t i = 0; i < size; i++) {
            expected[first + i] = values[first + i] / std::sqrt(squares / size + epsilon) * weights[i];
        }
    }
    const auto compute = [&](const ggml_compute_params *params, ggml_tensor *product) {
        return lw_kernels_compute_scaled_norm(params, norm, product->src[1], product);
    };
    std::printf("rms_norm %ldx%ldx%ld %g\n", size, heads, tokens, measure_error(node, expected, compute));
}

static void check_rope() {
    const int dimensions = one_of({32, 64, 96, 256}), mode = one_of({GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX}), pairs = dimensions / 2;
    const int64_t size = dimensions + one_of({0, 0, 18}), heads = one_of({1, 3, 8}), tokens = one_of({1, 5}), sequences = one_of({1, 2});
    const float base = one_of({10000, 500000}), frequency_scale = 1.0f / one_of({1, 4}), magnitude = 1.25f;
    std::vector<float> values = generate_values(size * heads * tokens * sequences, normal), divisors(pairs, 1);
    ggml_tensor *divisor_tensor = nullptr;
    if (one_of({0, 1})) {
        divisors = generate_values(pairs, [] { return one_of({1, 2, 7}); });
        divisor_tensor = make_tensor(GGML_TYPE_F32, pairs, 1, 1, 1, divisors);
    }
    ggml_tensor *positions = ggml_new_tensor_1d(context, GGML_TYPE_I32, tokens);
    int32_t *chosen = static_cast<int32_t *>(positions->data = allocate_guarded(ggml_nbytes(positions)));
    std::generate(chosen, chosen + tokens, [] { return int(random_bits() % 1100) - 100; });
    ggml_tensor *node = ggml_rope_ext(context, make_tensor(GGML_TYPE_F32, size, heads, tokens, sequences, values), positions, divisor_tensor,
                                      dimensions, mode, 4096, base, frequency_scale, 0, magnitude, 32, 1);
    std::vector<double> expected(values.begin(), values.end());
    for (int64_t row = 0; row < heads * tokens * sequences; row++) {
        for (int pair = 0; pair < pairs; pair++) {
            const double angle = chosen[row / heads % tokens] * std::pow(base, -double(pair) / pairs) / divisors[pair] * frequency_scale;
            const int64_t first = row * size + (mode ? pair : 2 * pair), second = first + (mode ? pairs : 1);
            const std::complex<double> turned = std::complex<double>(values[first], values[second]) * std::polar<double>(magnitude, angle);
            expected[first] = turned.real();
            expected[second] = turned.imag();
        }
    }
    std::printf("rope %ldx%ldx%ld,mode=%d %g\n", size, heads, tokens, mode, measure_error(node, expected));
}

static void check_flash_attn(ggml_type k_type, ggml_type v_type) {
    const int64_t k_head_size = one_of({32, 64, 96, 256}), v_head_size = one_of({32, 64, 128}), sequences = one_of({1, 1, 2});
    const int64_t kv_heads = one_of({1, 2, 9}), heads = kv_heads * (kv_heads > 2 ? one_of({1, 5}) : one_of({1, 3, 4, 8}));
    const int64_t queries = kv_heads > 2 ? one_of({1, 2}) : one_of({1, 1, 3, 9, 35, 70});
    const int64_t keys = queries > 3 ? one_of({1, 13, 32, 100, 256}) : one_of({1, 13, 100, 256, 530}), mask_kind = one_of({0, 1, 2, 3});
    const float soft_cap = one_of({0, 0, 5});
    std::vector<float> q = generate_values(k_head_size * queries * heads * sequences, [] { return 3 * normal(); });
    if (k_type != GGML_TYPE_F16) {  // decode quantizes the queries then
        q = generate_activations(q.size(), k_type, false);
        std::transform(q.begin(), q.end(), q.begin(), [](float each) { return each / 32; });
    }
    std::vector<float> k = generate_values(k_head_size * keys * kv_heads * sequences, normal), v = generate_values(v_head_size * keys * kv_heads * sequences, normal);
    // No mask; a causal one; a window, where some queries see nothing; and a bias with holes.
    std::vector<float> bias = generate_values(keys * queries, [&, at = int64_t{0}]() mutable -> float {
        const int64_t key = at % keys, query = at++ / keys;
        const bool seen[] = {true, key <= query + keys / 2, key < query * 2 && key > query * 2 - 40, random_bits() % 4 != 0};
        return !seen[mask_kind] ? -INFINITY : mask_kind == 3 ? normal() : 0;
    });
    const float scale = 1 / std::sqrt(float(k_head_size));
    ggml_tensor *node = ggml_flash_attn_ext(
        context, make_tensor(GGML_TYPE_F32, k_head_size, queries, heads, sequences, q), make_tensor(k_type, k_head_size, keys, kv_heads, sequences, k),
        make_tensor(v_type, v_head_size, keys, kv_heads, sequences, v), mask_kind ? make_tensor(GGML_TYPE_F16, keys, queries, 1, 1, bias) : nullptr, scale, 0, soft_cap);
    std::vector<float> sinks(heads, -INFINITY);
    if (one_of({0, 0, 1})) {
        sinks = generate_values(heads, [] { return 4 * normal(); });
        ggml_flash_attn_ext_add_sinks(node, make_tensor(GGML_TYPE_F32, heads, 1, 1, 1, sinks));
    }

    std::vector<double> expected(v_head_size * heads * queries * sequences);
    for (int64_t row = 0; row < heads * queries * sequences; row++) {
        const int64_t head = row % heads, query = row / heads % queries, sequence = row / heads / queries;
        const int64_t first_key = (sequence * kv_heads + head / (heads / kv_heads)) * keys;
        double *sums = &expected[row * v_head_size], weight_sum = std::exp(double(sinks[head]));
        for (int64_t key = 0; key < keys; key++) {
            double logit = 0;
            for (int64_t i = 0; i < k_head_size; i++) {
                logit += double(q[((sequence * heads + head) * queries + query) * k_head_size + i]) * k[(first_key + key) * k_head_size + i];
            }
            logit = soft_cap ? soft_cap * std::tanh(logit * scale / soft_cap) : logit * scale;
            const double weight = std::exp(logit + bias[query * keys + key]);
            weight_sum += weight;
            for (int64_t i = 0; i < v_head_size; i++) {
                sums[i] += weight * v[(first_key + key) * v_head_size + i];
            }
        }
        std::transform(sums, sums + v_head_size, sums, [&](double each) { return weight_sum ? each / weight_sum : 0; });
    }
    std::printf("attention-%s %ldx%ldx%ldx%ld,mask=%ld %g\n", ggml_type_name(k_type), k_head_size, keys, queries, heads, mask_kind, measure_error(node, expected));
}

int main() {
    const ggml_type weight_types[] = {GGML_TYPE_Q4_0, GGML_TYPE_Q5_0, GGML_TYPE_Q8_0, GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4,
                                      GGML_TYPE_Q2_K, GGML_TYPE_Q3_K, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K};
    const ggml_type kv_types[] = {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};
    for (int round = 0; round < 40; round++) {
        for (ggml_type type : weight_types) {
            check_mul_mat(type, round % 4 == 0);
            if (round % 5 == 0) {
                check_experts(type);
            }
        }
        check_mul_mat(GGML_TYPE_BF16, false);
        if (round % 4 == 0) {  // a GEMV so large that its chunks shrink
            check_mul_mat(GGML_TYPE_Q4_0, 1280, one_of({1024, 1111}), 7, 1, false);
        }
        check_hadamard();
        check_scaled_norm();
        check_rope();
        for (ggml_type type : kv_types) {
            check_flash_attn(type, round % 2 ? type : kv_types[random_bits() % 3]);
        }
    }
}

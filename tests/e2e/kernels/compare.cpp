// Holds our kernels against plain sums in double precision, for seeded shapes. Prints each case and its error.
// Every buffer ends at a page that cannot be touched, so that reading or writing past it is fatal.
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "attention.cpp"
#include "kernels.cpp"
#include "product.cpp"

struct ggml_threadpool {
    pthread_barrier_t barrier;
    std::atomic<int> chunk;
};

static bool numa;
extern "C" bool ggml_is_numa() { return numa; }
void ggml_barrier(ggml_threadpool *pool) { pthread_barrier_wait(&pool->barrier); }
void ggml_threadpool_chunk_set(ggml_threadpool *pool, int value) { pool->chunk = value; }
int ggml_threadpool_chunk_add(ggml_threadpool *pool, int value) { return pool->chunk.fetch_add(value); }

static std::mt19937 random_bits(1);
static ggml_context *context = ggml_init({64 << 20, nullptr, true});

static int64_t one_of(std::initializer_list<int> values) { return values.begin()[random_bits() % values.size()]; }
static float normal() { return std::normal_distribution<float>()(random_bits); }

// Filled with NaN, which then shows wherever a kernel leaves a result out or trusts its work memory.
static void *fenced(size_t size) {
    const size_t whole = GGML_PAD(size, 4096);
    char *start = static_cast<char *>(mmap(nullptr, whole + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(start + whole, 4096, PROT_NONE);
    return std::memset(start + whole - size, 0xff, size);
}

static ggml_tensor *tensor(ggml_type type, int64_t a, int64_t b, int64_t c, int64_t d, std::vector<float> &values) {
    ggml_tensor *result = ggml_new_tensor_4d(context, type, a, b, c, d);
    result->data = fenced(ggml_nbytes(result));
    ggml_quantize_chunk(type, values.data(), result->data, 0, b * c * d, a, nullptr);
    if (type != GGML_TYPE_F32) {
        ggml_get_type_traits(type)->to_float(result->data, values.data(), values.size());
    }
    return result;
}

template <typename Make> static std::vector<float> filled(size_t count, Make make) {
    std::vector<float> values(count);
    std::generate(values.begin(), values.end(), make);
    return values;
}

// The normalised squared error of what the kernels give.
static double error_of(ggml_tensor *node, const std::vector<double> &expected) {
    const int threads = one_of({1, 2, 3, 4});
    numa = one_of({0, 0, 1});
    node->data = fenced(ggml_nbytes(node));
    const size_t size = lw_kernels_work_size(node, threads);
    void *work = fenced(size);
    ggml_threadpool pool;
    pthread_barrier_init(&pool.barrier, nullptr, threads);
    std::vector<std::thread> running;
    for (int i = 0; i < threads; i++) {
        running.emplace_back([&, i] {
            const ggml_compute_params params{i, threads, size, work, &pool, false};
            lw_kernels_compute(&params, node);
        });
    }
    for (std::thread &each : running) {
        each.join();
    }
    double wrong = 0, whole = 1e-30;
    for (size_t i = 0; i < expected.size(); i++) {
        wrong += std::pow(static_cast<float *>(node->data)[i] - expected[i], 2);
        whole += expected[i] * expected[i];
    }
    return wrong / whole;
}

static void product(ggml_type type, bool extreme) {
    const int64_t depth = ggml_blck_size(type) == 32 ? one_of({64, 192, 256, 576, 1408}) : one_of({256, 768, 1280});
    const int64_t rows = one_of({1, 15, 32, 77}), columns = one_of({1, 1, 2, 3, 4, 7, 33, 301}), planes = one_of({1, 1, 2});
    // Whole numbers up to 127, times a factor for each block, are rounded without loss. Extreme ones would overflow a careless sum.
    std::vector<float> left = filled(depth * rows, [&] { return extreme ? (random_bits() % 32 ? 1 : -1) : normal(); });
    std::vector<float> right = filled(depth * columns * planes, [&] { return extreme ? 127 : int(random_bits() % 255) - 127; });
    for (size_t block = 0; block < right.size(); block += 32) {
        right[block + random_bits() % 32] = one_of({127, -127});
        const float factor = block && random_bits() % 16 == 0 ? 0 : std::exp(normal());
        std::transform(&right[block], &right[block] + 32, &right[block], [&](float each) { return each * factor; });
    }
    ggml_tensor *node = ggml_mul_mat(context, tensor(type, depth, rows, 1, 1, left), tensor(GGML_TYPE_F32, depth, columns, planes, 1, right));
    std::vector<double> expected(rows * columns * planes);
    for (size_t i = 0; i < expected.size(); i++) {
        for (int64_t k = 0; k < depth; k++) {
            expected[i] += double(left[i % rows * depth + k]) * right[i / rows * depth + k];
        }
    }
    std::printf("%s %ldx%ldx%ldx%ld %g\n", ggml_type_name(type), depth, rows, columns, planes, error_of(node, expected));
}

static void attention() {
    const int64_t key_size = one_of({32, 64, 96, 256}), value_size = one_of({32, 64, 128}), batches = one_of({1, 1, 2});
    const int64_t groups = one_of({1, 2}), heads = groups * one_of({1, 3, 4});
    const int64_t queries = one_of({1, 1, 3, 9, 35, 70}), keys = one_of({1, 13, 32, 100, 256}), style = one_of({0, 1, 2, 3});
    std::vector<float> q = filled(key_size * queries * heads * batches, [] { return 3 * normal(); });
    std::vector<float> k = filled(key_size * keys * groups * batches, normal), v = filled(value_size * keys * groups * batches, normal);
    // No mask; a causal one; a window, where some queries see nothing; and a bias with holes.
    std::vector<float> bias = filled(keys * queries, [&, at = int64_t{0}]() mutable -> float {
        const int64_t key = at % keys, query = at++ / keys;
        const bool seen[] = {true, key <= query + keys / 2, key < query * 2 && key > query * 2 - 40, random_bits() % 4 != 0};
        return !seen[style] ? -INFINITY : style == 3 ? normal() : 0;
    });
    const float scale = 1 / std::sqrt(float(key_size));
    ggml_tensor *node = ggml_flash_attn_ext(
        context, tensor(GGML_TYPE_F32, key_size, queries, heads, batches, q), tensor(GGML_TYPE_F16, key_size, keys, groups, batches, k),
        tensor(GGML_TYPE_F16, value_size, keys, groups, batches, v), style ? tensor(GGML_TYPE_F16, keys, queries, 1, 1, bias) : nullptr, scale, 0, 0);

    std::vector<double> expected(value_size * heads * queries * batches);
    for (int64_t row = 0; row < heads * queries * batches; row++) {
        const int64_t head = row % heads, query = row / heads % queries, batch = row / heads / queries;
        const int64_t first_key = (batch * groups + head / (heads / groups)) * keys;
        double *sums = &expected[row * value_size], whole = 0;
        for (int64_t key = 0; key < keys; key++) {
            double score = 0;
            for (int64_t i = 0; i < key_size; i++) {
                score += double(q[((batch * heads + head) * queries + query) * key_size + i]) * k[(first_key + key) * key_size + i];
            }
            const double weight = std::exp(score * scale + bias[query * keys + key]);
            whole += weight;
            for (int64_t i = 0; i < value_size; i++) {
                sums[i] += weight * v[(first_key + key) * value_size + i];
            }
        }
        std::transform(sums, sums + value_size, sums, [&](double each) { return whole ? each / whole : 0; });
    }
    std::printf("attention %ldx%ldx%ldx%ld,mask=%ld %g\n", key_size, keys, queries, heads, style, error_of(node, expected));
}

int main() {
    for (int round = 0; round < 40; round++) {
        for (ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q5_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K}) {
            product(type, round % 4 == 0);
        }
        attention();
        attention();
    }
}

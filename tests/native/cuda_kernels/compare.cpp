// Runs each case's graph with our fused kernels, and unfused on ggml's CPU backend. Nodes that we decline go there too.
//
//     compare CPU_BACKEND_LIBRARY [PART_OF_A_NAME]
#include <cmath>
#include <cstdio>

#include "builder.h"
#include "match.h"

namespace {

// Activations of 8 bits give about 3e-5 for each matmul, and a graph has up to three.
constexpr double max_squared_error = 2e-4;

// Of one element, relative to the largest.
constexpr double max_single_error = 0.04;

ggml_gallocr_ptr allocate_graph(ggml_cgraph * graph) {
    ggml_gallocr_ptr allocator(ggml_gallocr_new(ggml_backend_cpu_buffer_type()));
    GGML_ASSERT(ggml_gallocr_alloc_graph(allocator.get(), graph));
    return allocator;
}

std::shared_ptr<void> map_graph(TestGpu & gpu, const ggml_cgraph * graph) {
    for (int i = 0; i < graph->n_nodes; i++) {
        ggml_backend_buffer_t buffer = graph->nodes[i]->buffer;
        if (ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
            return gpu.map(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
        }
    }
    return nullptr;
}

// Returns the trace.
std::string compute_fused(TestGpu & gpu, ggml_backend_t cpu, ggml_cgraph * graph) {
    const auto  mapping = map_graph(gpu, graph);
    std::string trace;
    for (int i = 0; i < graph->n_nodes; i++) {
        if (lw::is_idle(graph->nodes[i])) {
            continue;
        }
        lw::Cursor       cursor(graph, i);
        const lw::Kernel kernel = lw::run_nodes(gpu, cursor);
        trace += trace.empty() ? "" : " ";
        trace += kernel == lw::Kernel::none ? ggml_op_name(graph->nodes[i]->op) : lw::get_name(kernel);
        if (kernel != lw::Kernel::none) {
            i = cursor.get_end() - 1;
            continue;
        }
        gpu.finish();
        ggml_cgraph node = *graph;
        node.nodes += i;
        node.n_nodes = 1;
        ggml_backend_graph_compute(cpu, &node);
    }
    gpu.finish();
    return trace;
}

double read_element(const ggml_tensor * tensor, int64_t index) {
    return tensor->type == GGML_TYPE_F16 ? ggml_fp16_to_fp32(static_cast<const ggml_fp16_t *>(tensor->data)[index]) :
                                           static_cast<const float *>(tensor->data)[index];
}

// The normalized squared error. It is infinite if one element is far off.
double measure_error(const ggml_tensor * found, const ggml_tensor * expected) {
    double error = 0, norm = 0, worst = 0, largest = 0;
    for (int64_t i = 0; i < ggml_nelements(expected); i++) {
        const double value = read_element(expected, i), difference = read_element(found, i) - value;
        error += difference*difference;
        norm += value*value;
        worst   = std::max(worst, std::abs(difference));
        largest = std::max(largest, std::abs(value));
    }
    return worst <= max_single_error*largest && !std::isnan(error/norm) ? error/norm : INFINITY;
}

bool run_case(const Case & test, TestGpu & gpu, ggml_backend_t cpu) {
    Builder reference(gpu, true), fused(gpu, false);
    test.build(reference);
    const auto reference_memory = allocate_graph(reference.graph);
    ggml_backend_graph_compute(cpu, reference.graph);

    test.build(fused);
    lw::gather_matmuls(fused.graph);
    const auto   fused_memory = allocate_graph(fused.graph);
    const size_t shared_bytes = gpu.shared_bytes_per_sm;
    gpu.shared_bytes_per_sm = test.shared_kib ? std::min(shared_bytes, test.shared_kib << 10) : shared_bytes;
    gpu.is_full             = test.is_full;
    const std::string trace = compute_fused(gpu, cpu, fused.graph);
    gpu.shared_bytes_per_sm = shared_bytes;

    double error = 0;
    for (size_t i = 0; i < fused.kept.size(); i++) {
        error = std::max(error, measure_error(fused.kept[i], reference.kept[i]));
    }
    const bool is_right = !fused.kept.empty() && error <= max_squared_error && trace == test.trace;
    printf("%s %s %.1e %s\n", is_right ? "right" : "WRONG", test.name.c_str(), error, trace.c_str());
    fflush(stdout);
    return is_right;
}

}  // namespace

int main(int count, char ** arguments) {
    GGML_ASSERT(count > 1);
    ggml_backend_reg_t registry = ggml_backend_load(arguments[1]);
    GGML_ASSERT(registry);
    const ggml_backend_ptr cpu(ggml_backend_dev_init(ggml_backend_reg_dev_get(registry, 0), nullptr));
    const auto set_threads = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(cpu.get(), 1);

    std::vector<Case> cases;
    add_matmul_cases(cases);
    add_expert_cases(cases);
    add_attention_cases(cases);

    const auto gpu   = open_gpu();
    int        wrong = 0;
    for (const Case & test : cases) {
        if (count < 3 || test.name.find(arguments[2]) != std::string::npos) {
            wrong += !run_case(test, *gpu, cpu.get());
        }
    }
    return wrong > 0;
}

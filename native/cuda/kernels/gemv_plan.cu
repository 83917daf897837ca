#include "gemv_plan.h"

#include <algorithm>

namespace lw {
namespace {

constexpr int few_warps = 8, many_warps = 16;
constexpr int max_slots = GemvPlan::max_stages*few_warps;  // in all of a block's rings

int count_shares(const Matmul & op) { return op.glu.activation == Activation::none ? op.matrix_count : 1; }
int count_block_tiles(const Share & share) { return divide_up(share.tiling.tiles, share.blocks); }

int count_round_bytes(const GemvPlan & plan) { return plan.warps*count_result_threads(plan.columns)*int(sizeof(float2)); }

int count_rounds(const GemvPlan & plan) {
    int rounds = 0;
    for (int i = 0; i < count_shares(plan.op); i++) {
        rounds = std::max(rounds, divide_up(count_block_tiles(plan.shares[i]), 1 << plan.teams_log2));
    }
    return rounds;
}

// Gives each further block to the matrix whose blocks have the most to read.
void deal_blocks(GemvPlan & plan, int sms) {
    const Matmul & op    = plan.op;
    Share * const  first = plan.shares;
    Share * const  end   = first + count_shares(op);
    for (Share * share = first; share < end; share++) {
        *share = {plan_tiling(op, op.matrices[share - first]), 1, 0};
    }
    if (op.routing.ids) {
        const int columns = op.tokens*op.routing.slots;
        first->blocks = std::max(1, sms/columns);
        plan.blocks   = std::max(sms, columns);
        return;
    }
    plan.blocks = std::max(sms, count_shares(op));
    for (int dealt = count_shares(op); dealt < plan.blocks; dealt++) {
        std::max_element(first, end, [](const Share & a, const Share & b) {
            return int64_t(count_block_tiles(a))*a.tiling.row_bytes < int64_t(count_block_tiles(b))*b.tiling.row_bytes;
        })->blocks++;
    }
}

// Divides `bytes` of shared memory. The rings get what the activations leave. False if that is no slot for each warp.
bool lay_out_memory(GemvPlan & plan, int bytes) {
    const int padding = plan.columns <= max_few_tokens ? int8_token_padding : batch_token_padding;
    int slot_bytes = 0;
    for (int i = 0; i < count_shares(plan.op); i++) {
        slot_bytes = std::max(slot_bytes, plan.shares[i].tiling.count_slot_bytes());
    }
    const int squares = plan.op.norm.weights ? plan.columns*plan.units : 0;
    plan.squares_offset     = GemvPlan::partials_offset + divide_up(plan.rounds_per_store*count_round_bytes(plan), 128)*128;
    plan.activations_offset = plan.squares_offset + divide_up(squares, 32)*32*int(sizeof(float));

    const int bytes_per_token = (bytes - plan.activations_offset - plan.warps*slot_bytes)/plan.columns - padding;
    const int units_that_fit  = std::max(0, bytes_per_token/int8_unit_bytes);
    plan.slab_units   = units_that_fit >= plan.units ? plan.units : units_that_fit >> plan.split_log2 << plan.split_log2;
    plan.token_stride = plan.slab_units*int8_unit_bytes + padding;
    plan.rings_offset = divide_up(plan.activations_offset + plan.count_slab_bytes(), 128)*128;
    plan.shared_bytes = bytes;
    for (int i = 0; i < count_shares(plan.op); i++) {
        Share & share = plan.shares[i];
        const int slots_that_fit = (bytes - plan.rings_offset)/share.tiling.count_slot_bytes();
        share.stages = std::min(slots_that_fit, max_slots)/plan.warps;
    }
    return plan.slab_units > 0;
}

// The slowest block's time, in tenths of what a warp needs for one unit.
int estimate_time(const GemvPlan & plan) {
    const int partials = plan.columns <= max_few_tokens ? plan.columns : 1;
    const int staging  = plan.slabs > 1 ? 2*divide_up(plan.columns*plan.units, plan.warps) : 0;
    return plan.rounds*(10*divide_up(plan.units, 1 << plan.split_log2) + partials + staging);
}

// With the fastest split that fits.
std::optional<GemvPlan> choose_split(GemvPlan plan, size_t bytes) {
    std::optional<GemvPlan> best;
    for (plan.split_log2 = GemvPlan::max_split_log2; plan.split_log2 >= 0; plan.split_log2--) {
        plan.teams_log2       = (plan.warps == few_warps ? 3 : 4) - plan.split_log2;
        plan.rounds           = count_rounds(plan);
        plan.rounds_per_store = std::clamp(int(bytes/4)/count_round_bytes(plan), 1, plan.rounds);
        if (!lay_out_memory(plan, int(bytes))) {
            continue;
        }
        plan.slabs = divide_up(plan.units, plan.slab_units);
        if (plan.slabs > 1) {
            plan.rounds_per_store = 1;  // a ring yields a whole tile at a time
        }
        if (!best || estimate_time(plan) < estimate_time(*best)) {
            best = plan;
        }
    }
    return best;
}

}  // namespace

// A block takes half of an SM where it can, so that the next GEMV fills its rings while this one runs. But two blocks of the
// same GEMV on one SM would take twice as long. So a GEMV is a spacer, of just over half an SM, unless it follows one.
std::optional<GemvPlan> plan_gemv(const Gpu & gpu, const Matmul & op) {
    constexpr int margin = 1024;  // also leaves room for a block of convert_gemv_input
    GemvPlan      whole{};
    whole.op      = op;
    whole.columns = op.routing.ids ? 1 : op.tokens;
    whole.units   = divide_up(op.k, unit_weights);
    whole.warps   = whole.columns <= max_few_tokens ? few_warps : many_warps;  // more tokens take more arithmetic
    deal_blocks(whole, gpu.sms);

    auto half = whole.warps == few_warps ? choose_split(whole, gpu.share_sm(2) - 2*margin) : std::nullopt;
    if (!half || half->slabs > 1) {
        return choose_split(whole, gpu.share_sm(1) - margin);
    }
    half->is_spacer = !gpu.has_spacer && half->blocks == gpu.sms;
    half->shared_bytes += half->is_spacer ? 3*margin : 0;
    return half;
}

}  // namespace lw

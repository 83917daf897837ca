// Truncates, saves and restores one sequence of a KV cache.
#include <algorithm>

#include "model.h"

namespace {

llama_state_seq_flags choose_flags(bool checkpoint) { return checkpoint ? LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY : 0; }

// A sliding window forgets old tokens, which the token at `position` may have to attend to.
bool remembers_window(const lw_context *context, int32_t sequence, int32_t position) {
    const llama_model *weights = context->model->weights;
    // A hybrid model reports the position of its recurrent state, which refuses to go back by itself.
    const int32_t window = llama_model_is_hybrid(weights) ? 0 : llama_model_n_swa(weights);
    const llama_pos oldest = llama_memory_seq_pos_min(llama_get_memory(context->context), sequence);
    return window == 0 || oldest <= std::max(0, position - window + 1);
}

}  // namespace

int32_t lw_kv_truncate(lw_context *context, int32_t sequence, int32_t position) {
    return lw::with_context(context->model, [&]() -> int32_t {
        context->drop_guesses();
        llama_memory_t memory = llama_get_memory(context->context);
        if (position == 0) {
            return llama_memory_seq_rm(memory, sequence, -1, -1);
        }
        return remembers_window(context, sequence, position) && llama_memory_seq_rm(memory, sequence, position, -1);
    });
}

int32_t lw_sequence_measure(lw_context *context, int32_t sequence, bool checkpoint, uint64_t *bytes) {
    return lw::with_context(context->model, [&] {
        context->drop_guesses();
        *bytes = llama_state_seq_get_size_ext(context->context, sequence, choose_flags(checkpoint));
        return 0;
    });
}

int32_t lw_sequence_save(lw_context *context, int32_t sequence, bool checkpoint, uint8_t *state, uint64_t bytes) {
    return lw::with_context(context->model, [&] {
        context->drop_guesses();
        if (llama_state_seq_get_data_ext(context->context, state, bytes, sequence, choose_flags(checkpoint)) != bytes) {
            throw lw::Failure(lw::Call::logged_errors());
        }
        return 0;
    });
}

int32_t lw_sequence_restore(lw_context *context, int32_t sequence, bool checkpoint, const uint8_t *state, uint64_t bytes) {
    return lw::with_context(context->model, [&] {
        context->drop_guesses();
        if (llama_state_seq_set_data_ext(context->context, state, bytes, sequence, choose_flags(checkpoint)) == 0) {
            throw lw::Failure(lw::Call::logged_errors(), LW_REFUSED);
        }
        return 0;
    });
}

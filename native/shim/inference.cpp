// Runs batches.
#include <algorithm>
#include <utility>

#include "model.h"
#include "sampler.h"

namespace {

// Returns the token's index in the batch.
int32_t add_token(lw_context *context, int32_t sequence, llama_pos position, llama_token token) {
    const int32_t index = llama_batch_ext_add_token(context->batch, sequence, token);
    // Models with multi-axis positions read up to four values.
    const llama_pos axes[4] = {position, position, position, 0};
    if (index < 0 || !llama_batch_ext_set_pos(context->batch, index, axes)) {
        throw lw::Failure("token " + std::to_string(token) + " could not be added to the batch");
    }
    return index;
}

void add_whole_text(lw_context *context, int32_t sequence, const int32_t *tokens, int32_t count) {
    for (int32_t position = 0; position < count; position++) {
        const int32_t index = add_token(context, sequence, position, tokens[position]);
        llama_batch_ext_set_output_embd(context->batch, index, true);
    }
}

void fill_batch(lw_context *context, const lw_span *spans, int32_t span_count, const int32_t *tokens) {
    llama_batch_ext_clear(context->batch);
    context->span_ends.clear();
    for (const lw_span *span = spans; span < spans + span_count; span++) {
        int32_t index = -1;
        for (int32_t offset = 0; offset < span->count; offset++) {
            index = add_token(context, span->sequence, span->position + offset, *tokens++);
        }
        llama_batch_ext_set_output_logits(context->batch, index, span->wants_logits);
        context->span_ends.push_back(index);
    }
}

void process_batch(lw_context *context, llama_process_type type) {
    const int32_t status = llama_process(context->context, type, context->batch);
    if (status != 0) {
        context->model->throw_if_stopped();
        throw lw::Failure("evaluation failed with status " + std::to_string(status) + "\n" + lw::Call::logged_errors());
    }
}

// One reply's failure, such as a grammar that allows no token, must not end the others in its batch.
llama_token try_to_sample(lw_context *context, int32_t span, lw_sampler *sampler) {
    float *logits = context->get_logits(span);
    try {
        return lw::sample_token(sampler, context->model->vocabulary(), logits);
    } catch (...) {
        lw::Call::record_failure();
        return -1;
    }
}

// Starts the batch of the chosen tokens, if every reply goes on. The GPU then works while Python handles those tokens.
void run_ahead(lw_context *context, const lw_span *spans, const std::vector<llama_token> &chosen) {
    std::vector<lw_span> next(spans, spans + chosen.size());
    for (size_t span = 0; span < next.size(); span++) {
        if (!next[span].may_run_ahead || chosen[span] < 0 || llama_vocab_is_eog(context->model->vocabulary(), chosen[span])) {
            return;
        }
        next[span].position += std::exchange(next[span].count, 1);
    }
    fill_batch(context, next.data(), static_cast<int32_t>(next.size()), chosen.data());
    if (llama_process(context->context, LLAMA_PROCESS_TYPE_DECODE, context->batch) != 0) {
        return;  // it fails again when it is asked for
    }
    for (size_t span = 0; span < next.size(); span++) {
        context->guesses.push_back({next[span].sequence, next[span].position, chosen[span]});
    }
}

bool has_guessed(const lw_context *context, const lw_span *spans, int32_t span_count, const int32_t *tokens) {
    const auto matches = [&](const lw_span &span, const lw_context::Guess &guess) {
        return span.count == 1 && span.sequence == guess.sequence && span.position == guess.position && *tokens++ == guess.token;
    };
    return span_count > 0 && std::equal(spans, spans + span_count, context->guesses.begin(), context->guesses.end(), matches);
}

}  // namespace

void lw_context::drop_guesses() {
    for (const Guess &guess : std::exchange(guesses, {})) {
        llama_memory_seq_rm(llama_get_memory(context), guess.sequence, guess.position, -1);
    }
}

float *lw_context::get_logits(int32_t span) const {
    float *logits = llama_get_logits_ith(context, span_ends.at(span));
    if (!logits) {
        throw lw::Failure(lw::Call::logged_errors());
    }
    return logits;
}

int32_t lw_decode(lw_context *context, const lw_span *spans, int32_t span_count, const int32_t *tokens) {
    return lw::with_context(context->model, [&] {
        if (has_guessed(context, spans, span_count, tokens)) {
            context->guesses.clear();
        } else {
            context->drop_guesses();
            fill_batch(context, spans, span_count, tokens);
            process_batch(context, LLAMA_PROCESS_TYPE_DECODE);
        }

        std::vector<llama_token> chosen(span_count, -1);
        for (int32_t span = 0; span < span_count; span++) {
            if (spans[span].sampler) {
                chosen[span] = try_to_sample(context, span, spans[span].sampler);
            }
        }
        run_ahead(context, spans, chosen);
        return lw::set_result(chosen);
    });
}

int32_t lw_encode(lw_context *context, const int32_t *tokens, int32_t count) {
    return lw::with_context(context->model, [&] {
        context->drop_guesses();
        llama_batch_ext_clear(context->batch);
        add_whole_text(context, 0, tokens, count);
        process_batch(context, LLAMA_PROCESS_TYPE_ENCODE);
        return 0;
    });
}

int32_t lw_logits(lw_context *context, int32_t span) {
    return lw::with_context(context->model, [&] {
        const int32_t count = llama_vocab_n_tokens(context->model->vocabulary());
        return lw::set_result(context->get_logits(span), count, sizeof(float));
    });
}

int32_t lw_embed(lw_context *context, const int32_t *counts, int32_t text_count, const int32_t *tokens) {
    return lw::with_context(context->model, [&] {
        const llama_model *weights = context->model->weights;
        llama_memory_clear(llama_get_memory(context->context), false);
        llama_batch_ext_clear(context->batch);
        for (int32_t text = 0; text < text_count; text++) {
            add_whole_text(context, text, tokens, counts[text]);
            tokens += counts[text];
        }
        process_batch(context, llama_model_has_encoder(weights) ? LLAMA_PROCESS_TYPE_ENCODE : LLAMA_PROCESS_TYPE_DECODE);

        const bool ranks = llama_pooling_type(context->context) == LLAMA_POOLING_TYPE_RANK;
        const int32_t size = ranks ? 1 : llama_model_n_embd_out(weights);
        std::vector<float> pooled;
        for (int32_t text = 0; text < text_count; text++) {
            const float *values = llama_get_embeddings_seq(context->context, text);
            if (!values) {
                throw lw::Failure("this model gives no embedding");
            }
            pooled.insert(pooled.end(), values, values + size);
        }
        return lw::set_result(pooled);
    });
}

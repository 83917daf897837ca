// Upstream's sampler chain and grammar, applied to the likeliest tokens instead of the whole vocabulary.
#include <algorithm>
#include <cmath>
#include <functional>

#include "conversation.h"
#include "json-schema-to-grammar.h"
#include "sampler.h"
#include "sampling.h"

// From active-grammar.patch. Null if no grammar constrains the next token.
llama_sampler *common_sampler_get_active_grammar(common_sampler *sampler);

using Candidates = std::vector<llama_token_data>;

struct lw_sampler {
    common_sampler_ptr upstream;
    // Only so many of the likeliest tokens can be chosen. 0 for all.
    int64_t candidate_limit = 0;
    // No token can be chosen whose logit is this far below the best.
    float logit_range = INFINITY;
    Candidates candidates;
    llama_tokens opening;  // the tokens to give before any is chosen
};

namespace {

constexpr int32_t penalty_window = 64;
constexpr float first_band_width = 3;

void list_all_tokens(const float *logits, int32_t count, Candidates &candidates) {
    candidates.resize(count);
    for (llama_token token = 0; token < count; token++) {
        candidates[token] = {token, logits[token], 0};
    }
}

// A few more tokens than the `wanted` likeliest, unless logits are NaN. A GPU waits while we sample.
//
// The logits are read as a table, whose columns' maxima take no branch. The `wanted` highest of those are different tokens,
// so no token below the last of them counts, and neither does any other column.
void list_likely_tokens(const float *logits, int32_t count, int32_t wanted, Candidates &candidates) {
    const int32_t columns = wanted < count / 16 ? 16 * wanted + 256 : count;
    std::vector<float> maxima(columns, -INFINITY);
    for (int32_t first = 0; first < count; first += columns) {
        const int32_t width = std::min(columns, count - first);
        for (int32_t column = 0; column < width; column++) {
            maxima[column] = std::max(maxima[column], logits[first + column]);
        }
    }
    std::vector<float> ranked = maxima;
    std::nth_element(ranked.begin(), ranked.begin() + wanted - 1, ranked.end(), std::greater<>());
    const float threshold = ranked[wanted - 1];

    candidates.clear();
    for (int32_t column = 0; column < columns; column++) {
        for (llama_token token = column; maxima[column] >= threshold && token < count; token += columns) {
            if (logits[token] >= threshold) {
                candidates.push_back({token, logits[token], 0});
            }
        }
    }
}

// Among equal logits the first token wins, as it does in upstream's greedy sampler.
void select_top_logits(const float *logits, int32_t count, int32_t wanted, Candidates &kept) {
    list_likely_tokens(logits, count, wanted, kept);
    if (kept.size() < static_cast<size_t>(wanted)) {
        list_all_tokens(logits, count, kept);
    }
    std::partial_sort(kept.begin(), kept.begin() + wanted, kept.end(), [](const auto &a, const auto &b) {
        return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
    });
    kept.resize(wanted);
}

void select_candidates(lw_sampler *sampler, const float *logits, int32_t count) {
    if (sampler->candidate_limit > 0 && sampler->candidate_limit <= count / 4) {
        select_top_logits(logits, count, static_cast<int32_t>(sampler->candidate_limit), sampler->candidates);
        return;
    }
    list_all_tokens(logits, count, sampler->candidates);
}

// Removes the candidates from `first` on that the grammar does not allow.
void apply_grammar(llama_sampler *grammar, Candidates &candidates, size_t first) {
    llama_token_data_array array{candidates.data() + first, candidates.size() - first, -1, false};
    llama_sampler_apply(grammar, &array);
    const auto is_refused = [](const llama_token_data &candidate) { return candidate.logit == -INFINITY; };
    candidates.erase(std::remove_if(candidates.begin() + first, candidates.end(), is_refused), candidates.end());
}

// A grammar takes about a microsecond for each token that it tests. So this tests bands of logits, from the highest
// down, until no later token could be chosen.
void select_allowed_candidates(lw_sampler *sampler, llama_sampler *grammar, const float *logits, int32_t count) {
    Candidates &allowed = sampler->candidates;
    allowed.clear();
    const float highest = *std::max_element(logits, logits + count);
    float floor = -INFINITY;  // below it nothing can be chosen; known once a token is allowed
    float upper = INFINITY;
    for (float depth = first_band_width; upper > floor; depth *= 1.25f) {
        const float lower = std::max(floor, depth < 100 ? highest - depth : -INFINITY);
        const size_t first = allowed.size();
        for (llama_token token = 0; token < count; token++) {
            if (logits[token] > lower && logits[token] <= upper) {
                allowed.push_back({token, logits[token], 0});
            }
        }
        apply_grammar(grammar, allowed, first);
        for (size_t index = first; index < allowed.size(); index++) {
            floor = std::max(floor, allowed[index].logit - sampler->logit_range);
        }
        if (sampler->candidate_limit > 0 && static_cast<int64_t>(allowed.size()) >= sampler->candidate_limit) {
            break;
        }
        upper = lower;
    }
    if (allowed.empty()) {
        throw lw::Failure("the grammar allows none of the model's tokens here");
    }
}

llama_token choose_candidate(lw_sampler *sampler) {
    llama_token_data_array array{sampler->candidates.data(), sampler->candidates.size(), -1, false};
    llama_sampler_apply(common_sampler_get(sampler->upstream.get()), &array);
    if (array.selected < 0 || static_cast<size_t>(array.selected) >= array.size) {
        throw lw::Failure("no token could be chosen");
    }
    return array.data[array.selected].id;
}

bool allows_token(llama_sampler *grammar, llama_token token) {
    Candidates one{{token, 0, 0}};
    apply_grammar(grammar, one, 0);
    return !one.empty();
}

llama_token choose_token(lw_sampler *sampler, const float *logits, int32_t count) {
    llama_sampler *grammar = common_sampler_get_active_grammar(sampler->upstream.get());
    llama_tokens &opening = sampler->opening;
    if (!opening.empty() && grammar && allows_token(grammar, opening.front())) {
        const llama_token token = opening.front();
        opening.erase(opening.begin());
        return token;
    }
    opening.clear();

    select_candidates(sampler, logits, count);
    const llama_token token = choose_candidate(sampler);
    if (!grammar || allows_token(grammar, token)) {
        return token;
    }
    select_allowed_candidates(sampler, grammar, logits, count);
    return choose_candidate(sampler);
}

common_params_sampling make_params(const lw_sampler_options &options) {
    common_params_sampling params;
    params.no_perf = true;
    params.seed = options.seed;
    params.min_keep = 1;
    params.temp = options.temperature;
    params.top_k = options.top_k;
    params.top_p = options.top_p;
    params.min_p = options.min_p;
    params.penalty_repeat = options.repeat_penalty;
    params.penalty_last_n = penalty_window;
    params.samplers = {COMMON_SAMPLER_TYPE_PENALTIES};
    if (options.temperature > 0) {
        params.samplers.insert(params.samplers.end(),
                               {COMMON_SAMPLER_TYPE_TOP_K, COMMON_SAMPLER_TYPE_TOP_P, COMMON_SAMPLER_TYPE_MIN_P});
    }
    params.samplers.push_back(COMMON_SAMPLER_TYPE_TEMPERATURE);
    return params;
}

common_sampler *create_upstream_sampler(lw_model *model, const lw_sampler_options &options, const lw_chat *chat) {
    try {
        common_params_sampling params = make_params(options);
        if (chat && !chat->rendered.grammar.empty()) {
            chat->constrain_sampling(params, model->vocabulary());
        } else if (options.schema) {
            params.grammar = {COMMON_GRAMMAR_TYPE_USER, json_schema_to_grammar(common_json::parse(options.schema))};
        } else if (options.grammar) {
            params.grammar = {COMMON_GRAMMAR_TYPE_USER, options.grammar};
        }
        return common_sampler_init(model->weights, params);
    } catch (const std::exception &error) {
        throw lw::Failure(lw::Call::logged_errors() + error.what(), LW_REFUSED);
    }
}

int64_t count_candidates(const lw_sampler_options &options) {
    const int64_t limit = options.temperature > 0 ? options.top_k : 1;
    // A penalty can push each token of its window out of the lead. One below 1 can bring any token into it.
    if (limit == 0 || options.repeat_penalty < 1) {
        return 0;
    }
    return options.repeat_penalty > 1 ? limit + penalty_window : limit;
}

float compute_logit_range(const lw_sampler_options &options) {
    constexpr float margin = 0.01f;  // keeps ties with the last possible logit
    if (options.repeat_penalty != 1) {
        return INFINITY;
    }
    return margin + (options.temperature > 0 ? -std::log(options.min_p) : 0);
}

}  // namespace

llama_token lw::sample_token(lw_sampler *sampler, const llama_vocab *vocabulary, float *logits) {
    const int32_t count = llama_vocab_n_tokens(vocabulary);
    int32_t suppressed_count = 0;
    const llama_token *suppressed = llama_vocab_get_suppress_tokens(vocabulary, &suppressed_count);
    for (int32_t index = 0; index < suppressed_count; index++) {
        if (suppressed[index] >= 0 && suppressed[index] < count) {
            logits[suppressed[index]] = -INFINITY;
        }
    }

    const llama_token token = choose_token(sampler, logits, count);
    common_sampler_accept(sampler->upstream.get(), token, true);
    return token;
}

int32_t lw_sampler_new(lw_model *model, const lw_sampler_options *options, const lw_chat *chat, lw_sampler **sampler) {
    return lw::with_model(model, [&] {
        lw::check_version(options);
        common_sampler_ptr upstream(create_upstream_sampler(model, *options, chat));
        *sampler = new lw_sampler{std::move(upstream), count_candidates(*options), compute_logit_range(*options), {},
                                  chat ? chat->opening : llama_tokens{}};
        return 0;
    });
}

void lw_sampler_delete(lw_sampler *sampler) { delete sampler; }

int32_t lw_logprobs(lw_context *context, int32_t span, int32_t token, int32_t wanted) {
    struct Logprob {
        int32_t token;
        float value;
    };
    return lw::with_context(context->model, [&] {
        const float *logits = context->get_logits(span);
        const int32_t count = llama_vocab_n_tokens(context->model->vocabulary());
        wanted = std::min(wanted, count);
        Candidates likeliest;
        select_top_logits(logits, count, std::max(wanted, 1), likeliest);

        double sum = 0;
        for (int32_t index = 0; index < count; index++) {
            sum += std::exp(logits[index] - likeliest[0].logit);
        }
        const float offset = likeliest[0].logit + static_cast<float>(std::log(sum));

        std::vector<Logprob> logprobs{{token, logits[token] - offset}};
        for (int32_t index = 0; index < wanted; index++) {
            logprobs.push_back({likeliest[index].id, likeliest[index].logit - offset});
        }
        return lw::set_result(logprobs);
    });
}

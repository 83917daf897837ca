// What stands behind the handles of a model and its contexts.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "guard.h"
#include "llama.h"

namespace lw {

struct ChatTemplates;  // chat.cpp
struct ImageEncoder;   // images.cpp

void free_chat_templates(ChatTemplates *templates);
void free_image_encoder(ImageEncoder *encoder);

}  // namespace lw

struct lw_context {
    lw_model *model = nullptr;
    llama_context *context = nullptr;
    llama_batch_ext *batch = nullptr;
    // For each span of the last batch, the index of its last token.
    std::vector<int32_t> span_ends;

    // The batch that a GPU is running before it was asked for, with one token for each of some sequences.
    struct Guess {
        int32_t sequence, position, token;
    };
    std::vector<Guess> guesses;

    float *get_logits(int32_t span) const;
    // Must come before any other use of the KV cache.
    void drop_guesses();
    void free();
};

// It has no lock, so tokenizing never waits for a decode, and fork() cannot leave it locked.
struct lw_model {
    std::atomic<int32_t> running_calls{0};
    std::atomic<bool> interrupted{false};
    std::atomic<bool> closed{false};
    // After a failed assertion llama.cpp's state is unknown, so it is neither used nor freed.
    std::atomic<bool> broken{false};
    std::atomic<float> progress{0};
    std::atomic<uint32_t> activity{0};

    llama_model *weights = nullptr;
    std::vector<llama_adapter_lora *> adapters;
    std::vector<float> adapter_scales;
    std::string chat_template;  // instead of the file's, if it is not empty
    std::atomic<lw::ChatTemplates *> templates{nullptr};  // analyzed at the first chat
    lw::ImageEncoder *image_encoder = nullptr;

    int32_t threads = 1;
    ggml_threadpool *threadpool = nullptr;
    std::list<lw_context> contexts;

    const llama_vocab *vocabulary() const { return llama_model_get_vocab(weights); }
    // llama.cpp asks this after each step of its work.
    bool should_stop() {
        activity++;
        return interrupted || closed;
    }
    void throw_if_stopped() const;
    ggml_threadpool *get_threadpool();
};

namespace lw {

// Runs `body` unless the model is closed, and keeps it open meanwhile.
template <typename Body> int32_t while_open(lw_model *model, Body &&body) noexcept {
    model->running_calls++;
    const int32_t status = guarded([&]() -> int32_t {
        if (model->closed) {
            throw Failure("the model is closed", LW_CLOSED);
        }
        return body();
    });
    model->running_calls--;
    return status;
}

// Runs `body` if the model is loaded and sound.
template <typename Body> int32_t with_model(lw_model *model, Body &&body) noexcept {
    return while_open(model, [&]() -> int32_t {
        if (!model->weights || model->broken) {
            throw Failure("an earlier failure left this model unusable; load it again");
        }
        return body();
    });
}

// The same for a body that changes a context, which a failed assertion leaves half changed.
template <typename Body> int32_t with_context(lw_model *model, Body &&body) noexcept {
    return with_model(model, [&]() -> int32_t {
        try {
            return body();
        } catch (...) {
            model->broken = Call::assertion_failed();
            throw;
        }
    });
}

template <typename Options> void check_version(const Options *options) {
    if (options->size != sizeof(Options)) {
        throw Failure("the Python package and its native library are of different versions");
    }
}

// llama.cpp answers a buffer that is too small with the negative of the size that it needs.
template <typename Item, typename Fill> std::vector<Item> fill_growing(size_t guess, Fill &&fill) {
    std::vector<Item> items(guess);
    int32_t count = fill(items.data(), static_cast<int32_t>(items.size()));
    if (count < 0 && count != INT32_MIN) {
        items.resize(-count);
        count = fill(items.data(), -count);
    }
    if (count < 0) {
        throw Failure("the text is too long");
    }
    items.resize(count);
    return items;
}

}  // namespace lw

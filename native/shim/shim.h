// The C interface that Python calls: opaque handles, scalars and a few structs of our own, none of llama.cpp's.
//
// A function that returns int32_t gives a count or zero on success and an lw_status on failure,
// with the cause in lw_error(). No exception leaves it. Text and lists come back through
// lw_result(), which stays valid until the same thread's next call.
//
// Any number of threads may use a model at once. Its contexts, together, take one thread at a time, and so does a
// sampler or a chat. Nothing here waits for another call, except lw_model_close().
#pragma once

#include <cstdint>

enum lw_status : int32_t {
    LW_FAILED = -1,
    LW_INTERRUPTED = -2,
    LW_CLOSED = -3,
    LW_REFUSED = -4,  // the input is at fault
};

struct ggml_backend_device;
struct ggml_backend_reg;
struct lw_model;    // weights, vocabulary, adapters, chat templates and image encoder
struct lw_context;  // a KV cache of one or more sequences, with its compute buffers
struct lw_sampler;  // chooses the tokens of one reply
struct lw_chat;     // one rendered conversation, and the parser of its reply

// Each struct of options begins with its own size, as its version. Another size is refused.

struct lw_model_options {
    uint32_t size;
    const char *path;
    ggml_backend_device **devices;
    int32_t device_count;
    int32_t gpu_layers;
    int32_t threads;
    bool mmap;
    bool measure_only;  // allocate nothing, so that lw_context_measure() can tell what would be needed
};

struct lw_context_options {
    uint32_t size;
    int32_t sequences;
    int32_t kv_cells;  // for all sequences together
    int32_t batch_size;
    const char *kv_type;      // as ggml names it
    int32_t flash_attention;  // 1, 0, or -1 where the device has it
    int32_t pooling;          // -1 for a context that generates. Otherwise it embeds, pooled by this llama_pooling_type
    bool all_outputs;         // every token of a batch may be an output, not only one for each sequence
};

struct lw_sampler_options {
    uint32_t size;
    float temperature;
    int32_t top_k;
    float top_p;
    float min_p;
    float repeat_penalty;
    uint32_t seed;
    const char *grammar;  // GBNF, or null
    const char *schema;   // a JSON schema, or null
};

// The next tokens of one sequence.
struct lw_span {
    int32_t sequence;
    int32_t position;
    int32_t count;
    bool wants_logits;    // for the token after the last
    bool may_run_ahead;   // the batch for that token may start at once; the next call drops it if it wants another
    lw_sampler *sampler;  // chooses that token, if it is not null
};

extern "C" {

// guard.cpp
void lw_init();
const char *lw_error();
const void *lw_result();
// The oldest pending log lines, each led by a digit for its ggml level and ended by a zero byte.
int32_t lw_take_log();
// From now on each line goes to stderr at once, led by the byte 1 and its digit, so that a crash loses none.
void lw_echo_log();

// devices.cpp
int32_t lw_backend_load(const char *path, ggml_backend_reg **backend);
int32_t lw_backend_connect(ggml_backend_reg *rpc, const char *endpoint, ggml_backend_reg **backend);
// Also leaves the device's bus id in lw_result(), and returns its length.
int32_t lw_backend_device(ggml_backend_reg *backend, int32_t index, ggml_backend_device **device);
int32_t lw_device_memory_free(ggml_backend_device *device, uint64_t *bytes);

// model.cpp
lw_model *lw_model_new();
// First frees all that an earlier load left, contexts too.
int32_t lw_model_load(lw_model *model, const lw_model_options *options);
// For the contexts that are opened later.
int32_t lw_model_add_adapter(lw_model *model, const char *path, float scale);
// How much of the weights has been read, from 0 to 1.
float lw_model_get_progress(lw_model *model);
// A count that rises while weights are read, and after each operation on the CPU.
uint32_t lw_model_get_activity(lw_model *model);
// A JSON object of sizes and properties.
int32_t lw_model_describe(lw_model *model);
// Keys and values by turns, each ended by a zero byte.
int32_t lw_model_list_metadata(lw_model *model);
// While this is set, loading and decoding end early, with LW_INTERRUPTED.
void lw_model_interrupt(lw_model *model, bool interrupted);
// In a child of fork(): abandons the contexts and threads, which may be in any state. The weights stay usable.
void lw_model_recover_from_fork(lw_model *model);
// Stops the running calls, and frees all but the handles, which then answer LW_CLOSED.
void lw_model_close(lw_model *model);
void lw_model_delete(lw_model *model);

// vocabulary.cpp
int32_t lw_tokenize(lw_model *model, const char *text, int32_t length, bool add_special, bool parse_special);
int32_t lw_detokenize(lw_model *model, const int32_t *tokens, int32_t count, bool special);
// One byte that is 1 for a special token and otherwise 0, and then the token's text.
int32_t lw_token_piece(lw_model *model, int32_t token);
// The texts that only parse_special turns into tokens, each ended by a zero byte.
int32_t lw_list_special_texts(lw_model *model);

// context.cpp. A context belongs to its model. This returns the batch size, which llama.cpp may have lowered.
int32_t lw_context_open(lw_model *model, const lw_context_options *options, lw_context **context);
int32_t lw_context_close(lw_context *context);
// The bytes that the weights, the KV cache and the compute buffers take on a device.
int32_t lw_context_measure(lw_context *context, ggml_backend_device *device, uint64_t *bytes);

// sequences.cpp
// Drops a sequence's tokens from `position` on. Returns 1, or 0 if the model cannot go back to there. It always can to 0.
int32_t lw_kv_truncate(lw_context *context, int32_t sequence, int32_t position);
// A checkpoint is only the part that lw_kv_truncate() cannot rewind: a recurrent state, or a sliding window.
int32_t lw_sequence_measure(lw_context *context, int32_t sequence, bool checkpoint, uint64_t *bytes);
int32_t lw_sequence_save(lw_context *context, int32_t sequence, bool checkpoint, uint8_t *state, uint64_t bytes);
int32_t lw_sequence_restore(lw_context *context, int32_t sequence, bool checkpoint, const uint8_t *state, uint64_t bytes);

// inference.cpp
// Runs one batch, whose `tokens` are those of each span in turn. The result has an item for each span: the token that
// its sampler chose, or -1. If a sampler failed, lw_error() says why.
int32_t lw_decode(lw_context *context, const lw_span *spans, int32_t span_count, const int32_t *tokens);
// For an encoder-decoder model: runs the encoder, whose output the later batches attend to.
int32_t lw_encode(lw_context *context, const int32_t *tokens, int32_t count);
// What a span of the last batch asked for.
int32_t lw_logits(lw_context *context, int32_t span);
// Pools each text, of `counts` tokens in turn. The result is a vector for each, or one score if the pooling ranks.
int32_t lw_embed(lw_context *context, const int32_t *counts, int32_t text_count, const int32_t *tokens);

// sampling.cpp. `chat` may be null. Otherwise it adds the grammar of its tools or its schema.
int32_t lw_sampler_new(lw_model *model, const lw_sampler_options *options, const lw_chat *chat, lw_sampler **sampler);
void lw_sampler_delete(lw_sampler *sampler);
// Pairs of an int32_t token and a float log-probability: `token`, and then the `count` likeliest.
int32_t lw_logprobs(lw_context *context, int32_t span, int32_t token, int32_t count);

// chat.cpp, which describes the JSON objects.
int32_t lw_chat_set_template(lw_model *model, const char *source);
int32_t lw_chat_new(lw_model *model, const char *request, lw_chat **chat);
void lw_chat_delete(lw_chat *chat);
// Adds a token's text, in whole characters, to the reply.
int32_t lw_chat_append(lw_chat *chat, int32_t token, const char *text, int32_t length);
int32_t lw_chat_parse(lw_chat *chat, bool is_complete);

// images.cpp. `library` is the system's handle of libmtmd. `device` is null for the CPU.
int32_t lw_images_open(lw_model *model, void *library, const char *path, ggml_backend_device *device);
// The result is two int32_t: the KV cells that the image takes, and the positions.
int32_t lw_image_measure(lw_model *model, const uint8_t *file, uint64_t bytes);
int32_t lw_image_decode(lw_context *context, const uint8_t *file, uint64_t bytes, int32_t sequence, int32_t position);
}

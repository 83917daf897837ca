// Images, through upstream's libmtmd. That library comes with the tools wheel, so its functions are looked up at run time.
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <cstring>

#include "model.h"
#include "mtmd-helper.h"
#include "mtmd.h"

struct lw::ImageEncoder {
    void *library;
    mtmd_context *context;
};

namespace {

template <typename Function> Function find_function(void *library, const char *name) {
#ifdef _WIN32
    void *address = reinterpret_cast<void *>(GetProcAddress(static_cast<HMODULE>(library), name));
#else
    void *address = dlsym(library, name);
#endif
    if (!address) {
        throw lw::Failure(std::string("the tools wheel's libmtmd has no ") + name);
    }
    return reinterpret_cast<Function>(address);
}

// The function `name` of the library that the variable `library` holds.
#define MTMD(name) find_function<decltype(&name)>(library, #name)

using Chunks = std::unique_ptr<mtmd_input_chunks, decltype(&mtmd_input_chunks_free)>;
using Bitmap = std::unique_ptr<mtmd_bitmap, decltype(&mtmd_bitmap_free)>;

// The image's tiles, with the tokens that the model expects around and between them.
Chunks split_image(const lw::ImageEncoder &encoder, const uint8_t *file, uint64_t bytes) {
    void *library = encoder.library;
    const auto decoded =
        MTMD(mtmd_helper_bitmap_init_from_buf)(encoder.context, file, bytes, false, MTMD(mtmd_helper_init_opt_default)());
    const Bitmap bitmap(decoded.bitmap, MTMD(mtmd_bitmap_free));
    if (!bitmap) {
        throw lw::Failure("it is damaged", LW_REFUSED);
    }

    const char *marker = MTMD(mtmd_default_marker)();
    const mtmd_input_text text{marker, std::strlen(marker), false, true};
    const mtmd_bitmap *bitmaps[] = {bitmap.get()};
    Chunks chunks(MTMD(mtmd_input_chunks_init)(), MTMD(mtmd_input_chunks_free));
    if (MTMD(mtmd_tokenize)(encoder.context, chunks.get(), &text, bitmaps, 1) != 0) {
        throw lw::Failure(lw::Call::logged_errors(), LW_REFUSED);
    }
    return chunks;
}

}  // namespace

void lw::free_image_encoder(ImageEncoder *encoder) {
    if (encoder) {
        void *library = encoder->library;
        MTMD(mtmd_free)(encoder->context);
        delete encoder;
    }
}

int32_t lw_images_open(lw_model *model, void *library, const char *path, ggml_backend_device *device) {
    return lw::with_model(model, [&] {
        MTMD(mtmd_helper_log_set)(lw::queue_log_text, nullptr);
        mtmd_context_params params = MTMD(mtmd_context_params_default)();
        params.use_gpu = device != nullptr;
        params.device = device;
        params.n_threads = model->threads;
        params.print_timings = false;
        params.warmup = false;
        mtmd_context *context = MTMD(mtmd_init_from_file)(path, model->weights, params);
        if (!context) {
            throw lw::Failure(lw::Call::logged_errors());
        }
        model->image_encoder = new lw::ImageEncoder{library, context};
        if (!MTMD(mtmd_support_vision)(context)) {
            throw lw::Failure("it has no image encoder");
        }
        return 0;
    });
}

int32_t lw_image_measure(lw_model *model, const uint8_t *file, uint64_t bytes) {
    return lw::with_model(model, [&] {
        void *library = model->image_encoder->library;
        const Chunks chunks = split_image(*model->image_encoder, file, bytes);
        const int32_t sizes[] = {static_cast<int32_t>(MTMD(mtmd_helper_get_n_tokens)(chunks.get())),
                                 MTMD(mtmd_helper_get_n_pos)(chunks.get())};
        return lw::set_result(sizes, 2, sizeof(int32_t));
    });
}

int32_t lw_image_decode(lw_context *context, const uint8_t *file, uint64_t bytes, int32_t sequence, int32_t position) {
    lw_model *model = context->model;
    return lw::with_context(model, [&] {
        void *library = model->image_encoder->library;
        const Chunks chunks = split_image(*model->image_encoder, file, bytes);
        context->drop_guesses();
        llama_pos end = 0;
        const int32_t status = MTMD(mtmd_helper_eval_chunks)(model->image_encoder->context, context->context, chunks.get(),
                                                             position, sequence, llama_n_batch(context->context), false, &end);
        if (status != 0) {
            model->throw_if_stopped();
            throw lw::Failure("the image could not be evaluated\n" + lw::Call::logged_errors());
        }
        return 0;
    });
}

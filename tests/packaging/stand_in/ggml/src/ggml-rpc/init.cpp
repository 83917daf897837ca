#include <assert.h>
#include <stdio.h>

#include "ggml.h"
#include "greeting.h"

#ifndef NOTE
#define NOTE "none"
#endif

bool has_root();

// Tells the tests what it was built from, one fact a line.
extern "C" const char * ggml_backend_init() {
    static char text[1024];
    assert(ggml_answer() == 42 && "assertions are on");
    snprintf(text, sizeof text, "answer=%d\nroot=%d\ngreeting=%s\nnote=%s\nfile=%s",
             ggml_answer(), has_root(), GREETING, NOTE, __FILE__);
    return text;
}

#include "ggml.h"

int ggml_answer(void) { return 42; }

#include "ggml.h"

int greeting(void) { return ggml_answer(); }

#pragma once

#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default"))) int ggml_answer(void);

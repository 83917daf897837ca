file(GENERATE OUTPUT greeting.h CONTENT "#define GREETING R\"end($<TARGET_PROPERTY:ggml-rpc,GREETING>)end\"\n")

add_library(ggml-rpc MODULE files.cpp init.cpp)
set_property(TARGET ggml-rpc PROPERTY GREETING "${GGML_RPC_GREETING}")
target_compile_features(ggml-rpc PRIVATE cxx_std_17)
target_include_directories(ggml-rpc PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(ggml-rpc PRIVATE ggml-base)

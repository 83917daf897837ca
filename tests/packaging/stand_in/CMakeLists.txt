# Stands in for llama.cpp: the same layout and switches, and next to nothing to compile.
cmake_minimum_required(VERSION 3.28)
project(stand-in C CXX)

set(LLAMA_VERSION_MAJOR 0)
set(LLAMA_VERSION_MINOR 0)
set(LLAMA_VERSION_PATCH 7)

option(BUILD_SHARED_LIBS "" OFF)
option(LLAMA_BUILD_TOOLS "" OFF)
option(LLAMA_CONNECT "" ON)
option(LLAMA_OPENSSL "" ON)
option(LLAMA_USE_PREBUILT_UI "" ON)

add_subdirectory(ggml)
if(LLAMA_BUILD_TOOLS)
    add_library(greeting tools/greeting.c)
    target_link_libraries(greeting PRIVATE ggml-base)
    add_executable(greet-app tools/greet.c)
    set_target_properties(greet-app PROPERTIES OUTPUT_NAME greet)
    target_link_libraries(greet-app PRIVATE greeting)
endif()

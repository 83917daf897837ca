# Our own parts of the core wheel.

# Chat templates, tool calls, schemas and sampling come from upstream's `common` library. The parts for its programs,
# which need an HTTP client, are left out, and the linker drops whatever else the shim does not reach.
set(common "${LLAMAWHEEL_UPSTREAM}/common")
file(GLOB sources "${common}/*.cpp" "${common}/jinja/*.cpp" "${common}/parsers/*.cpp")
list(FILTER sources EXCLUDE REGEX
    "/common/(arg|console|debug|download|file-lock|hf-cache|imatrix-loader|llguidance|preset|subproc)\\.cpp$")
if(LINUX) # MinGW's linker wants even the symbols that only dropped code uses
    list(FILTER sources EXCLUDE REGEX "/common/(fit|ngram-[a-z]+|speculative)\\.cpp$")
endif()
# In a unity build, the files that specialize a template must come before those that use it.
list(REMOVE_ITEM sources "${common}/json.cpp" "${common}/jinja/caps.cpp")
set(sources "${common}/json.cpp" ${sources} "${common}/jinja/caps.cpp")
block()
    set(LLAMA_BUILD_NUMBER 0)
    configure_file("${common}/build-info.cpp.in" build-info.cpp)
endblock()
add_library(llamawheel-common STATIC ${sources} "${CMAKE_CURRENT_BINARY_DIR}/build-info.cpp")
target_include_directories(llamawheel-common SYSTEM PUBLIC "${common}" "${LLAMAWHEEL_UPSTREAM}/vendor")
target_compile_options(llamawheel-common PRIVATE "$<$<CONFIG:Release>:-Os;-w>")
target_link_libraries(llamawheel-common PRIVATE llama)
if(LLAMAWHEEL_PINNED)
    llamawheel_use_unity_build(llamawheel-common formats "/common/(parsers/[^/]+|chat-(auto|diff|tts)-[^/]+)\\.cpp$" 32 -Os)
    llamawheel_use_unity_build(llamawheel-common parsing "/common/(chat|chat-peg-parser|peg-parser|json-schema[^/]*)\\.cpp$" 8 -Os)
    llamawheel_use_unity_build(llamawheel-common templates "/common/(jinja/)?[^/]+\\.cpp$" 32 -Os)
endif()

add_library(llamawheel-shim SHARED
    shim/chat.cpp shim/context.cpp shim/devices.cpp shim/guard.cpp shim/images.cpp shim/inference.cpp shim/model.cpp
    shim/sampling.cpp shim/sequences.cpp shim/vocabulary.cpp)
target_include_directories(llamawheel-shim SYSTEM PRIVATE "${LLAMAWHEEL_UPSTREAM}/tools/mtmd")
target_link_libraries(llamawheel-shim PRIVATE llamawheel-common llama)
llamawheel_use_unity_build(llamawheel-shim shim-setup "/shim/(chat|context|devices|images|model|vocabulary)\\.cpp$" 8 -Os)
llamawheel_use_unity_build(llamawheel-shim shim-steps "/shim/(inference|sampling|sequences)\\.cpp$" 8 -O3)
llamawheel_link_aliases(llamawheel-shim ${LLAMAWHEEL_CORE_LIBRARIES})
llamawheel_export_only(llamawheel-shim lw_*)

add_library(llamawheel-cpuid SHARED probe/cpuid.c)
llamawheel_export_only(llamawheel-cpuid lw_*)

set_target_properties(llamawheel-shim llamawheel-cpuid PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)

add_executable(llamawheel-probe probe/probe.cpp)
target_link_libraries(llamawheel-probe PRIVATE ggml)
llamawheel_link_aliases(llamawheel-probe ggml-base ggml)

foreach(target llamawheel-common llamawheel-shim llamawheel-probe)
    target_compile_features(${target} PRIVATE cxx_std_17)
endforeach()
foreach(target llamawheel-shim llamawheel-cpuid llamawheel-probe)
    target_compile_options(${target} PRIVATE -Wall -Wextra)
endforeach()

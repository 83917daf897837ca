# Builds the programs sooner and smaller. Nearly each of their files would instantiate the JSON library anew.
# What runs once for a start or a request is compiled for size. What decodes images and sound is left alone.
if(NOT LLAMAWHEEL_PINNED)
    return() # a fork's files may not bear being compiled together
endif()

if(TARGET llama-common)
    llamawheel_regroup(llama-common arguments "/common/(arg|download|file-lock|hf-cache|imatrix-loader|preset)\\.cpp$" 8 -Os)
    llamawheel_regroup(llama-common templates "/common/(jinja/[^/]+|json|unicode)\\.cpp$" 8 -Os)
    llamawheel_regroup(llama-common formats "/common/(parsers/[^/]+|chat-(auto|diff|tts)-[^/]+)\\.cpp$" 32 -Os)
    llamawheel_regroup(llama-common parsing "/common/(chat|chat-peg-parser|peg-parser|json-schema[^/]*)\\.cpp$" 8 -O2)
    llamawheel_regroup(llama-common sampling
        "/common/(common|console|debug|fit|log|ngram-[a-z]+|reasoning-budget|sampling|speculative|subproc|trie)\\.cpp$" 16 -O2)
endif()
if(TARGET server-context)
    llamawheel_regroup(server-context slots "/server/server-[^/]+$" 6 -O2)
    llamawheel_regroup(llama-server-impl routes "/server/server[^/]*$" 8 -Os)
    llamawheel_regroup(llama-cli-impl terminal "/cli/cli[^/]*$" 8 -Os)
endif()
if(TARGET mtmd)
    llamawheel_regroup(mtmd media "/mtmd/mtmd(-graph|-model|-subcontext)?\\.cpp$" 8 -Os)
endif()
foreach(target cpp-httplib ggml-rpc-server llama-app llama-bench-impl llama-completion-impl llama-quantize-impl)
    if(TARGET ${target})
        llamawheel_sources(sources ${target})
        llamawheel_optimise(${target} -Os ${sources})
    endif()
endforeach()

# Looking for warnings takes a fourteenth of the time, and these are upstream's.
foreach(target IN LISTS LLAMAWHEEL_TARGETS ITEMS cpp-httplib server-context)
    if(TARGET ${target} AND NOT MSVC)
        target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:-w>")
    endif()
endforeach()

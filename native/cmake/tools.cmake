# Cuts the programs' build time and size. Without a unity build, nearly every source instantiates the JSON library.
# Code that runs once for a start or a request is optimized for size. The image and audio decoders are left alone.
if(NOT LLAMAWHEEL_PINNED)
    return() # a fork's sources may clash in a unity build
endif()

if(TARGET llama-common)
    llamawheel_use_unity_build(llama-common arguments
        "/common/(arg|download|file-lock|hf-cache|imatrix-loader|preset)\\.cpp$" 8 -Os)
    llamawheel_use_unity_build(llama-common templates "/common/(jinja/[^/]+|json|unicode)\\.cpp$" 8 -Os)
    llamawheel_use_unity_build(llama-common formats "/common/(parsers/[^/]+|chat-(auto|diff|tts)-[^/]+)\\.cpp$" 32 -Os)
    llamawheel_use_unity_build(llama-common parsing
        "/common/(chat|chat-peg-parser|peg-parser|json-schema[^/]*)\\.cpp$" 8 -O2)
    llamawheel_use_unity_build(llama-common sampling
        "/common/(common|console|debug|fit|log|ngram-[a-z]+|reasoning-budget|sampling|speculative|subproc|trie)\\.cpp$" 16 -O2)
endif()
if(TARGET server-context)
    llamawheel_use_unity_build(server-context slots "/server/server-[^/]+$" 6 -O2)
    llamawheel_use_unity_build(llama-server-impl routes "/server/server[^/]*$" 8 -Os)
    llamawheel_use_unity_build(llama-cli-impl terminal "/cli/cli[^/]*$" 8 -Os)
endif()
if(TARGET mtmd)
    llamawheel_use_unity_build(mtmd media "/mtmd/mtmd(-graph|-model|-subcontext)?\\.cpp$" 8 -Os)
endif()
foreach(target cpp-httplib ggml-rpc-server llama-app llama-bench-impl llama-completion-impl llama-quantize-impl)
    if(TARGET ${target})
        llamawheel_list_sources(sources ${target})
        llamawheel_set_optimization(${target} -Os ${sources})
    endif()
endforeach()

llamawheel_skip_warnings(${LLAMAWHEEL_TARGETS} cpp-httplib server-context)

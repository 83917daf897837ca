# Cuts libllama's build time and size. It builds graphs and manages the KV cache; all arithmetic but sampling is ggml's.
# Code that runs only once for a model or a graph gets -O1, which compiles a quarter faster than -Os.
# The tools wheel links to it too, and gets the same objects from ccache.
if(NOT TARGET llama)
    return()
endif()
llamawheel_skip_warnings(llama ggml ggml-base)
llamawheel_set_optimization(ggml-base -O1
    "${LLAMAWHEEL_UPSTREAM}/ggml/src/ggml-opt.cpp" "${LLAMAWHEEL_UPSTREAM}/ggml/src/ggml-backend-meta.cpp")
get_target_property(upstream_uses_unity llama UNITY_BUILD)
if(NOT upstream_uses_unity)
    return() # a fork, whose sources may clash in a unity build
endif()

llamawheel_list_sources(sources llama)
foreach(source IN LISTS sources)
    if(source MATCHES "/llama-(model|context)\\.cpp$")
        llamawheel_set_optimization(llama -O1 "${source}")
    elseif(NOT source MATCHES "/llama-sampler\\.cpp$")
        llamawheel_set_optimization(llama -O2 "${source}")
    endif()
endforeach()

set_target_properties(llama PROPERTIES UNITY_BUILD OFF)
if(LLAMAWHEEL_PINNED)
    llamawheel_use_unity_build(llama files
        "/src/llama(-adapter|-arch|-chat|-mmap|-model-loader|-model-saver|-quant)?\\.cpp$" 16 -O1)
    llamawheel_use_unity_build(llama memory "/src/llama-(kv-cache|memory)[^/]*$" 16 -O2)
    llamawheel_use_unity_build(llama graph "/src/llama-(batch|cparams|graph|hparams|impl|io|moe-cache)\\.cpp$" 16 -O2)
    llamawheel_use_unity_build(llama models "/src/models/[^/]+$" 48 -O1 KEEP_APART)
else()
    llamawheel_use_unity_build(llama models "/src/models/[^/]+$" 16 -O1 KEEP_APART) # upstream's own batch size
endif()

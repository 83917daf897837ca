# Builds libllama sooner and smaller. It describes graphs and keeps books; all arithmetic but sampling is ggml's.
# What runs only once for a model or a graph is compiled for size.
# The tools wheel links to it too, and gets these very objects from ccache.
if(NOT TARGET llama)
    return()
endif()
get_target_property(upstream_groups llama UNITY_BUILD)
if(NOT upstream_groups)
    return() # a fork, whose files may not bear being compiled together
endif()

llamawheel_sources(sources llama)
foreach(source IN LISTS sources)
    if(source MATCHES "/llama-(model|context)\\.cpp$")
        llamawheel_optimise(llama -Os "${source}")
    elseif(NOT source MATCHES "/llama-sampler\\.cpp$")
        llamawheel_optimise(llama -O2 "${source}")
    endif()
endforeach()

set_target_properties(llama PROPERTIES UNITY_BUILD OFF)
if(LLAMAWHEEL_PINNED)
    llamawheel_regroup(llama files "/src/llama(-adapter|-arch|-chat|-mmap|-model-loader|-model-saver|-quant)?\\.cpp$" 16 -Os)
    llamawheel_regroup(llama memory "/src/llama-(kv-cache|memory)[^/]*$" 16 -O2)
    llamawheel_regroup(llama models "/src/models/[^/]+$" 48 -Os) # a size that keeps files with the same static names apart
else()
    llamawheel_regroup(llama models "/src/models/[^/]+$" 16 -Os) # the groups that upstream makes
endif()

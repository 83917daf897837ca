# The x86 variants of the CPU backend: our kernels, and the object files that they have in common.
#
# Most of a variant's sources never mention the extension that sets it apart, such as VNNI. Those are compiled once, for
# the lowest variant that gives the same code, and the others link that object file.
if(MSVC OR NOT TARGET ggml-cpu-x64)
    return()
endif()

# Each ISA extension's flag, and the macro that code tests for it. Without intrinsics these flags gain next to nothing.
set(extensions
    -mavx512vbmi=__AVX512VBMI__ -mavx512vnni=__AVX512VNNI__ -mavx512bf16=__AVX512BF16__ -mavxvnni=__AVXVNNI__
    -mamx-tile=__AMX_ -mamx-int8=__AMX_ -mamx-bf16=__AMX_)
# These have no SIMD code, except for AMX.
set(scalar_sources "/ggml-cpu/(ggml-cpu|hbm|repack|traits|amx/amx|amx/mmq|threadpool/team)\\.cpp$")
# These are bound by memory, or only dispatch. They are compiled for the baseline and for AVX2.
set(elementwise_sources "/(ggml-cpu/(unary|binary)-ops|cpu/kernels)\\.cpp$")
# These hold no matmul's inner loop, so the one variant with FMA but no AVX2 does without it there.
set(outer_sources "/ggml-cpu/(ops\\.cpp|quants\\.c|tiled/tiled\\.cpp)$")

# The preprocessor lines that test AVX or AMX macros or include a file, in `source` and the nearby headers it includes.
function(llamawheel_read_directives result source)
    set(directives "")
    set(seen "")
    set(pending "${source}")
    while(pending)
        list(POP_FRONT pending file)
        if(EXISTS "${file}" AND NOT file IN_LIST seen)
            list(APPEND seen "${file}")
            # A condition that plain AVX already meets does not depend on an extension.
            file(STRINGS "${file}" lines REGEX "^ *#.*(include *\"|__A[MV]X)")
            list(FILTER lines EXCLUDE REGEX "\\(__AVX__\\) \\|\\||&& !defined\\(__AVX__\\)")
            string(APPEND directives "${lines};")
            list(FILTER lines INCLUDE REGEX "include *\"")
            list(TRANSFORM lines REPLACE "^[^\"]*\"([^\"]+)\".*" "\\1")
            cmake_path(GET file PARENT_PATH directory)
            foreach(name IN LISTS lines)
                foreach(base "${directory}" "${LLAMAWHEEL_UPSTREAM}/ggml/src/ggml-cpu")
                    cmake_path(APPEND base "${name}" OUTPUT_VARIABLE header)
                    cmake_path(NORMAL_PATH header)
                    list(APPEND pending "${header}")
                endforeach()
            endforeach()
        endif()
    endwhile()
    set(${result} "${directives}" PARENT_SCOPE)
endfunction()

# Those of a variant's -m flags that make a difference to `source`.
function(llamawheel_find_relevant_flags result source flags)
    if(source MATCHES "${scalar_sources}" AND NOT (-mamx-int8 IN_LIST flags AND source MATCHES "/(ggml-cpu|amx/[a-z]+)\\.cpp$"))
        set(flags "")
    elseif(source MATCHES "${elementwise_sources}")
        list(FILTER flags INCLUDE REGEX "^-mavx2$")
    elseif(source MATCHES "${outer_sources}")
        list(REMOVE_ITEM flags -mfma)
    endif()
    get_property(directives SOURCE "${source}" PROPERTY LLAMAWHEEL_DIRECTIVES)
    if(NOT directives)
        llamawheel_read_directives(directives "${source}")
        set_property(SOURCE "${source}" PROPERTY LLAMAWHEEL_DIRECTIVES "${directives}")
    endif()
    foreach(entry IN LISTS extensions)
        string(REGEX MATCH "(.*)=(.*)" _ "${entry}")
        string(FIND "${directives}" "${CMAKE_MATCH_2}" found)
        if(found EQUAL -1)
            list(REMOVE_ITEM flags "${CMAKE_MATCH_1}")
        endif()
    endforeach()
    set(${result} "${flags}" PARENT_SCOPE)
endfunction()

file(STRINGS "${LLAMAWHEEL_UPSTREAM}/ggml/src/ggml-cpu/ggml-cpu.c" has_hooks REGEX GGML_USE_LW_KERNELS)
set(kernels "${CMAKE_CURRENT_SOURCE_DIR}/cpu")
set(earlier_variants "")
foreach(variant IN LISTS LLAMAWHEEL_MODULES) # lowest ISA first
    if(NOT TARGET ${variant})
        continue()
    endif()
    get_target_property(flags ${variant} COMPILE_OPTIONS)
    list(FILTER flags INCLUDE REGEX "^-m")
    set(flags_of_${variant} "${flags}")
    llamawheel_list_sources(sources ${variant})
    llamawheel_skip_warnings(${variant})
    if(LLAMAWHEEL_PINNED AND LINUX AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 11)
        target_include_directories(${variant} PRIVATE "${kernels}/narrow_intrinsics")
    endif()
    if(has_hooks)
        target_compile_definitions(${variant} PRIVATE GGML_USE_LW_KERNELS)
        target_include_directories(${variant} PRIVATE "${kernels}")
        list(APPEND sources "${kernels}/kernels.cpp")
        if(-mavx2 IN_LIST flags)
            foreach(name flash_attn hadamard mul_mat mul_mat_bf16 rms_norm rope)
                list(APPEND sources "${kernels}/${name}.cpp")
            endforeach()
        endif()
    endif()

    if(-mavx IN_LIST flags)
        set_property(TARGET ${variant} PROPERTY LLAMAWHEEL_SHORT_TAILS ON)
    endif()

    # An earlier variant can lend its objects only if this variant's CPU has everything that they were compiled for.
    set(lenders "")
    foreach(candidate IN LISTS earlier_variants)
        set(extra_flags "${flags_of_${candidate}}")
        list(REMOVE_ITEM extra_flags "" ${flags})
        if(NOT extra_flags)
            list(APPEND lenders ${candidate})
        endif()
    endforeach()

    # Each input is a source to compile, or a lender's object file for that source.
    set(inputs "")
    foreach(source IN LISTS sources)
        llamawheel_find_relevant_flags(relevant_flags "${source}" "${flags}")
        string(MD5 key "${source}")
        set(relevant_${variant}_${key} "${relevant_flags}")
        set(input "${source}")
        foreach(lender IN LISTS lenders)
            if(source IN_LIST inputs_of_${lender} AND "${relevant_${lender}_${key}}" STREQUAL relevant_flags)
                string(REGEX MATCH "[a-z0-9-]+/[^/]+$" path_suffix "${source}")
                set(input "$<FILTER:$<TARGET_OBJECTS:${lender}>,INCLUDE,/${path_suffix}\\.o(bj)?$>")
                break()
            endif()
        endforeach()
        list(APPEND inputs "${input}")
    endforeach()
    set_property(TARGET ${variant} PROPERTY SOURCES ${inputs})
    set(inputs_of_${variant} "${inputs}")
    list(APPEND earlier_variants ${variant})
endforeach()

# With wide vectors, gcc would unroll the tail of each of the ops' many loops a dozen times, for a row's last few values.
# The loops that upstream relies on being unrolled have six iterations at most.
set(short_tails "$<AND:$<CXX_COMPILER_ID:GNU>,$<BOOL:$<TARGET_PROPERTY:LLAMAWHEEL_SHORT_TAILS>>>")
foreach(name ops binary-ops unary-ops)
    llamawheel_set_optimization(ggml-cpu-x64
        "$<${short_tails}:--param=max-completely-peel-times=6$<SEMICOLON>--param=vect-epilogues-nomask=0>"
        "${LLAMAWHEEL_UPSTREAM}/ggml/src/ggml-cpu/${name}.cpp")
endforeach()
# The hot repack kernels are in arch/x86, not in this file.
llamawheel_set_optimization(ggml-cpu-x64 -O2 "${LLAMAWHEEL_UPSTREAM}/ggml/src/ggml-cpu/repack.cpp")

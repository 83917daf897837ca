# Unity builds, which parse common headers and instantiate templates once for many sources, and per-source -O levels.
#
# CMake's own UNITY_BUILD includes sources by absolute path, so ccache would miss in any other build directory.

# Writes a source that includes those in ARGN, and sets `result` to its path.
function(llamawheel_write_unity_source result name)
    set(file "${CMAKE_BINARY_DIR}/groups/${name}.cpp")
    set(text "")
    foreach(source IN LISTS ARGN)
        file(RELATIVE_PATH source "${CMAKE_BINARY_DIR}/groups" "${source}")
        string(APPEND text "#include \"${source}\"\n")
    endforeach()
    file(CONFIGURE OUTPUT "${file}" CONTENT "@text@" @ONLY)
    set(${result} "${file}" PARENT_SCOPE)
endfunction()

# Adds to, or overrides, Release's -O3 for the sources in ARGN, in the directory of `target`.
function(llamawheel_set_optimization target level)
    if(NOT MSVC)
        set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS "$<$<CONFIG:Release>:${level}>")
    endif()
endfunction()

# Checking for warnings takes a fourteenth of the compile time, and the targets in ARGN are upstream's code.
function(llamawheel_skip_warnings)
    foreach(target IN LISTS ARGN)
        if(TARGET ${target} AND NOT MSVC)
            target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:-w>")
        endif()
    endforeach()
endfunction()

# The sources of an upstream target, as absolute paths.
function(llamawheel_list_sources result target)
    get_target_property(sources ${target} SOURCES)
    get_target_property(directory ${target} SOURCE_DIR)
    list(FILTER sources INCLUDE REGEX "\\.(c|cpp)$")
    set(paths "")
    foreach(source IN LISTS sources)
        cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${directory}" NORMALIZE)
        list(APPEND paths "${source}")
    endforeach()
    set(${result} "${paths}" PARENT_SCOPE)
endfunction()

# The names that `source` defines for itself alone: static functions and variables, and types.
function(llamawheel_list_local_names result source)
    file(STRINGS "${source}" lines REGEX "^(static|struct|class|enum) ")
    string(REGEX MATCHALL "(^|;)static [^(=;[]*[A-Za-z0-9_]|(^|;)(struct|class|enum) [a-z_0-9 ]*[a-z_0-9] *[{]" names "${lines}")
    list(TRANSFORM names REPLACE " *[{]$" "")
    list(TRANSFORM names REPLACE "^.*[^A-Za-z0-9_]" "")
    list(REMOVE_ITEM names "")
    set(${result} "${names}" PARENT_SCOPE)
endfunction()

# Moves up to `size` sources from the list named `pending` to the list named `batch`.
# With `keep_apart`, a source that defines a name which the batch has already waits for a later batch.
function(llamawheel_take_batch batch pending size keep_apart)
    set(taken "")
    set(waiting "")
    set(taken_names "")
    foreach(source IN LISTS ${pending})
        list(LENGTH taken count)
        set(names "")
        if(keep_apart AND count LESS size)
            llamawheel_list_local_names(names "${source}")
        endif()
        set(new_names "${names}")
        list(REMOVE_ITEM new_names "" ${taken_names})
        if(count LESS size AND "${new_names}" STREQUAL "${names}")
            list(APPEND taken "${source}")
            list(APPEND taken_names ${names})
        else()
            list(APPEND waiting "${source}")
        endif()
    endforeach()
    set(${batch} "${taken}" PARENT_SCOPE)
    set(${pending} "${waiting}" PARENT_SCOPE)
endfunction()

# Replaces those sources of `target` that match `pattern` with unity sources of up to `size` each, compiled at `level`.
# KEEP_APART is for sources that upstream adds to often: those that define the same name never share a unity source.
function(llamawheel_use_unity_build target name pattern size level)
    cmake_parse_arguments(PARSE_ARGV 5 option KEEP_APART "" "")
    llamawheel_list_sources(sources ${target})
    set(members "${sources}")
    list(FILTER members INCLUDE REGEX "${pattern}")
    list(FILTER sources EXCLUDE REGEX "${pattern}")
    set(first 0)
    while(members)
        llamawheel_take_batch(batch members ${size} ${option_KEEP_APART})
        llamawheel_write_unity_source(unity_source "${name}-${first}" ${batch})
        llamawheel_set_optimization(${target} ${level} "${unity_source}")
        set_property(SOURCE "${unity_source}" TARGET_DIRECTORY ${target} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
        list(PREPEND sources "${unity_source}") # the longest jobs start first
        math(EXPR first "${first} + ${size}")
    endwhile()
    set_property(TARGET ${target} PROPERTY SOURCES ${sources})
endfunction()

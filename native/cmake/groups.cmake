# Compiles several sources as one, so that their common headers are read, and their templates instantiated, once.
#
# CMake's own unity files name sources by absolute path, so ccache would miss them in any other folder.
function(llamawheel_group result name)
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
function(llamawheel_optimise target level)
    if(NOT MSVC)
        set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS "$<$<CONFIG:Release>:${level}>")
    endif()
endfunction()

# The sources of an upstream target, as absolute paths.
function(llamawheel_sources result target)
    get_target_property(sources ${target} SOURCES)
    get_target_property(folder ${target} SOURCE_DIR)
    list(FILTER sources INCLUDE REGEX "\\.(c|cpp)$")
    set(paths "")
    foreach(source IN LISTS sources)
        cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${folder}" NORMALIZE)
        list(APPEND paths "${source}")
    endforeach()
    set(${result} "${paths}" PARENT_SCOPE)
endfunction()

# Replaces those sources of `target` that match `pattern` by groups of `size`, compiled with `level`.
function(llamawheel_regroup target name pattern size level)
    llamawheel_sources(sources ${target})
    set(members "${sources}")
    list(FILTER members INCLUDE REGEX "${pattern}")
    list(FILTER sources EXCLUDE REGEX "${pattern}")
    list(LENGTH members count)
    set(first 0)
    while(first LESS count)
        list(SUBLIST members ${first} ${size} part)
        llamawheel_group(group "${name}-${first}" ${part})
        llamawheel_optimise(${target} ${level} "${group}")
        set_property(SOURCE "${group}" TARGET_DIRECTORY ${target} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
        list(PREPEND sources "${group}") # the longest jobs start first
        math(EXPR first "${first} + ${size}")
    endwhile()
    set_property(TARGET ${target} PROPERTY SOURCES ${sources})
endfunction()

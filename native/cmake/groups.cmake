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

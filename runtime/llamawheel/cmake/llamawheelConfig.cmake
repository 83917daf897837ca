# The core's libraries, as llamawheel::llama, llamawheel::ggml and llamawheel::ggml-base.
#
# Call llamawheel.load() before importing a module that is linked to them. It needs no RPATH then.
get_filename_component(llamawheel_PACKAGE_DIR "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
if(WIN32)
    set(llamawheel_FOUND FALSE)
    set(llamawheel_NOT_FOUND_MESSAGE "the Windows wheel has no import libraries")
    return()
endif()

set(_llamawheel_below "")
foreach(_llamawheel_name ggml-base ggml llama)
    if(NOT TARGET llamawheel::${_llamawheel_name})
        add_library(llamawheel::${_llamawheel_name} SHARED IMPORTED)
        set_target_properties(llamawheel::${_llamawheel_name} PROPERTIES
            IMPORTED_LOCATION "${llamawheel_PACKAGE_DIR}/lib/lib${_llamawheel_name}-lw${CMAKE_SHARED_LIBRARY_SUFFIX}"
            INTERFACE_INCLUDE_DIRECTORIES "${llamawheel_PACKAGE_DIR}/include"
            INTERFACE_LINK_LIBRARIES "${_llamawheel_below}")
    endif()
    set(_llamawheel_below llamawheel::${_llamawheel_name})
endforeach()

# A module that was built on one core must not run on another.
file(READ "${llamawheel_PACKAGE_DIR}/manifest.json" _llamawheel_manifest)
string(JSON llamawheel_VERSION GET "${_llamawheel_manifest}" version)
string(JSON llamawheel_BUILD_ID GET "${_llamawheel_manifest}" build_id)

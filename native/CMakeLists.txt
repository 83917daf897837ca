# Wraps upstream's CMake project. Everything that differs between wheels comes from plan.cmake,
# which the builder writes next to this directory.
cmake_minimum_required(VERSION 3.28...4.1)

get_filename_component(LLAMAWHEEL_PROJECT "${CMAKE_CURRENT_SOURCE_DIR}" DIRECTORY)
get_filename_component(LLAMAWHEEL_WORK "${LLAMAWHEEL_PROJECT}" DIRECTORY)
set(LLAMAWHEEL_UPSTREAM "${LLAMAWHEEL_WORK}/llama.cpp")
include("${LLAMAWHEEL_PROJECT}/plan.cmake")

project(llamawheel C CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON) # a wheel cannot hold symbolic links
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
if(APPLE)
    set(origin "@loader_path")
else()
    set(origin "$ORIGIN")
endif()
set(CMAKE_INSTALL_RPATH "${origin}")
if(NOT LLAMAWHEEL_KIND STREQUAL "core")
    list(APPEND CMAKE_INSTALL_RPATH "${origin}/../../${LLAMAWHEEL_CORE_PACKAGE}/lib")
endif()
foreach(directory IN LISTS LLAMAWHEEL_LIBRARY_FOLDERS)
    list(APPEND CMAKE_INSTALL_RPATH "${origin}/../../${directory}")
endforeach()
list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_SOURCE_DIR}/cmake/modules")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")

# The same bytes from any build directory. ccache makes paths relative, hence the second map.
if(NOT MSVC)
    add_compile_options(
        "$<$<COMPILE_LANGUAGE:C,CXX,HIP>:-ffile-prefix-map=${LLAMAWHEEL_WORK}/=>"
        "$<$<COMPILE_LANGUAGE:C,CXX,HIP>:-ffile-prefix-map=../=>"
        "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-ffile-prefix-map=../=>"
        "$<$<COMPILE_LANGUAGE:C,CXX>:-ffunction-sections;-fdata-sections>")
endif()
if(LINUX)
    add_link_options(LINKER:--gc-sections,--as-needed,-z,relro,-z,noexecstack)
    # Before glibc 2.34 these are libraries of their own, and upstream's modules do not name them.
    link_libraries(pthread ${CMAKE_DL_LIBS})
elseif(APPLE)
    add_link_options(LINKER:-dead_strip)
endif()

# isolation.cmake writes linker files during the link. Listed as its dependencies, they would never be up to date.
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)

# Upstream asks git for its version, and would be told about any repository above the cache.
set(CMAKE_DISABLE_FIND_PACKAGE_Git ON)
set(GIT_EXE OFF)
set(GIT_EXECUTABLE OFF)

include(cmake/cxx_floor.cmake)
include(cmake/link_stubs.cmake)
include(cmake/windows.cmake)
include(cmake/unity_build.cmake)
add_subdirectory("${LLAMAWHEEL_UPSTREAM}" upstream EXCLUDE_FROM_ALL)
include(cmake/isolation.cmake)
include(cmake/libllama.cmake)
if(LLAMAWHEEL_KIND STREQUAL "core")
    include(cmake/core.cmake)
    include(cmake/cpu_variants.cmake)
elseif(LLAMAWHEEL_KIND STREQUAL "tools")
    include(cmake/tools.cmake)
    if(TARGET mtmd) # Model loads it into the application's process
        llamawheel_link_aliases(mtmd ${LLAMAWHEEL_CORE_LIBRARIES})
    endif()
endif()

foreach(target IN LISTS LLAMAWHEEL_TARGETS)
    if(NOT TARGET ${target})
        message(FATAL_ERROR "the recipe ships '${target}', but this source has no such target")
    endif()
    get_target_property(has_own_flags ${target} LLAMAWHEEL_OWN_FLAGS) # such as a host library beside a GPU module
    if(NOT has_own_flags)
        llamawheel_apply_plan(${target})
    endif()
    llamawheel_prepare_windows_program(${target})
    install(FILES "$<TARGET_FILE:${target}>" DESTINATION "${LLAMAWHEEL_PACKAGE}/lib"
        PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
endforeach()
add_custom_target(llamawheel-contents ALL)
add_dependencies(llamawheel-contents ${LLAMAWHEEL_TARGETS})

install(FILES "${LLAMAWHEEL_PROJECT}/llamawheel.cdx.json" DESTINATION "${SKBUILD_METADATA_DIR}/sboms")
configure_file(cmake/seal.cmake.in seal.cmake @ONLY)
install(SCRIPT "${CMAKE_CURRENT_BINARY_DIR}/seal.cmake")

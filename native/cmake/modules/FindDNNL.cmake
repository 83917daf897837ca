# Intel's wheels of oneDNN have no CMake files.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl_config.h)
find_library(DNNL_LIBRARY NAMES libdnnl.so.3 dnnl)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(DNNL REQUIRED_VARS DNNL_LIBRARY DNNL_INCLUDE_DIR)
if(NOT DNNL_FOUND)
    message(FATAL_ERROR "oneDNN was asked for, but is not installed. Set ONEAPI_ROOT, or pass -o onednn=false.")
endif()

file(READ "${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h" configuration)
if(NOT configuration MATCHES "#define DNNL_GPU_RUNTIME DNNL_RUNTIME_(SYCL|DPCPP)")
    message(FATAL_ERROR "${DNNL_LIBRARY} is a CPU-only oneDNN. Use oneAPI's, or pass -o onednn=false.")
endif()
string(REGEX MATCH "#define DNNL_GPU_VENDOR DNNL_VENDOR_([A-Z]+)" _ "${configuration}")
set(DNNL_GPU_VENDOR "${CMAKE_MATCH_1}")

if(NOT TARGET DNNL::dnnl)
    add_library(DNNL::dnnl SHARED IMPORTED GLOBAL)
    set_target_properties(DNNL::dnnl PROPERTIES
        IMPORTED_LOCATION "${DNNL_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${DNNL_INCLUDE_DIR}")
endif()

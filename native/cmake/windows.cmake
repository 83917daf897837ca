# What a Windows build needs besides upstream's settings.

# Sets up `target`, if it is a Windows program.
function(llamawheel_prepare_windows_program target)
    get_target_property(type ${target} TYPE)
    if(NOT WIN32 OR NOT type STREQUAL "EXECUTABLE")
        return()
    endif()
    set(directory "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../windows")
    # Paths are UTF-8, whatever the user's code page. Microsoft's linker writes a manifest of its own, and merges ours into it.
    target_sources(${target} PRIVATE "${directory}/$<IF:$<BOOL:${MINGW}>,program.rc,program.manifest>")
    if(NOT MINGW)
        return()
    endif()
    # Otherwise the start-up code takes a * or ? in an argument for a wildcard, even that of a long path's prefix.
    target_link_options(${target} PRIVATE -l:CRT_noglob.o)
    if(target MATCHES "^(llama-app|ggml-rpc-server)$") # these have threads that outlive main()
        target_sources(${target} PRIVATE "${directory}/end_at_once.c")
        target_link_options(${target} PRIVATE "LINKER:--wrap=main")
    endif()
endfunction()

if(NOT MINGW)
    return()
endif()

enable_language(RC)
set(CMAKE_SHARED_LIBRARY_PREFIX "")
set(CMAKE_SHARED_MODULE_PREFIX "")
# Windows 10, which cpp-httplib and std::condition_variable need. A unity source has too many sections for plain COFF.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-D_WIN32_WINNT=0x0A00;-Wa,-mbig-obj>")
add_link_options(LINKER:--gc-sections,--no-insert-timestamp)

if(LLAMAWHEEL_RUNTIME_DLLS)
    # The import libraries in there are found before the compiler's own.
    link_directories("${LLAMAWHEEL_RUNTIME_DLLS}")
    file(GLOB libraries "${LLAMAWHEEL_RUNTIME_DLLS}/*.dll")
    file(COPY ${libraries} DESTINATION "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}") # for the load test
    foreach(library IN LISTS libraries)
        cmake_path(GET library STEM name)
        add_library(${name} MODULE IMPORTED)
        set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${library}" LLAMAWHEEL_OWN_FLAGS ON)
    endforeach()
endif()

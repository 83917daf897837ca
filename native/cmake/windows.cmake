# What a Windows build needs besides upstream's settings.

# Makes `target`, if it is a program, take its arguments as they are and its paths as UTF-8, whatever the user's code page.
function(llamawheel_use_utf8 target)
    get_target_property(type ${target} TYPE)
    if(WIN32 AND type STREQUAL "EXECUTABLE")
        set(directory "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../windows")
        # Microsoft's linker writes a manifest of its own, and merges ours into it.
        target_sources(${target} PRIVATE "${directory}/$<IF:$<BOOL:${MINGW}>,program.rc,program.manifest>")
        # Otherwise MinGW's start-up code takes a * or ? in an argument for a wildcard, even that of a long path's prefix.
        target_link_options(${target} PRIVATE "$<$<BOOL:${MINGW}>:-l:CRT_noglob.o>")
    endif()
endfunction()

# For a program with threads that outlive its main().
function(llamawheel_end_at_once target)
    if(MINGW AND TARGET ${target})
        target_sources(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../windows/end_at_once.c")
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

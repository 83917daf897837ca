// Takes the place of `main`, by the linker's --wrap.
//
// ExitProcess kills the other threads, and then runs each DLL's static destructors. One of those can wait for ever for
// what a killed thread held. So the process ends without them.
#include <stdio.h>
#include <windows.h>

int __real_main(int count, char **arguments);

int __wrap_main(int count, char **arguments) {
    const int status = __real_main(count, arguments);
    fflush(NULL);
    TerminateProcess(GetCurrentProcess(), (UINT)status);
    return status;
}

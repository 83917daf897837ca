// Since GCC 13, <iostream> expects libstdc++ to set up std::cout when it loads, and refers to this
// symbol to insist on such a library. An older one waits for an ios_base::Init object. Defining
// both here also keeps the linker from copying a second set of standard streams out of libstdc++.a.
#include <ios>

namespace std {
__attribute__((visibility("hidden"))) void ios_base_library_init() {}
}

static std::ios_base::Init streams __attribute__((init_priority(101)));

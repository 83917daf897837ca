#pragma once

#include <cstddef>
#include <functional>

namespace lw {

// Runs `body` on this thread, but on a stack of its own. Only the pages that it touches cost memory.
void with_stack(size_t bytes, const std::function<void()> &body);

}  // namespace lw

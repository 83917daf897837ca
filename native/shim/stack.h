#pragma once

#include <cstddef>
#include <functional>

namespace lw {

// Runs `body` on a stack of its own, and waits for it. Only the pages that it touches cost memory.
void with_stack(size_t bytes, const std::function<void()> &body);

}  // namespace lw

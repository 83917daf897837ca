#include <filesystem>

// std::filesystem is newer than the C++ runtime that manylinux_2_28 allows.
bool has_root() { return std::filesystem::exists("/"); }

#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

// Tests configure the stand-ins through the environment.
inline std::string setting(const char *name, const char *otherwise) {
    const char *value = std::getenv(name);
    return value ? value : otherwise;
}

// For what CUDA leaves undefined, and so has no error code for.
[[noreturn]] inline void undefined(const char *what) {
    std::fprintf(stderr, "stand-in: %s\n", what);
    std::_Exit(70);
}

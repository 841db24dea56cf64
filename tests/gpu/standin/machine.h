// What a kernel on the host sees of the GPU that it believes it runs on.
#pragma once

struct Index {
    unsigned x;
};

struct Machine {
    Index thread, block;
    void (*barrier)();
    // Gives the word of lane `own ^ distance`, once the whole warp has called it.
    unsigned long long (*exchange)(unsigned long long word, unsigned distance);
};

// What a compiled kernel exports, as `entry`.
struct Entry {
    const char *name;
    unsigned pointers, launch_bound;
    // The size of the structure of numbers that follows those pointers, if one does.
    unsigned number_bytes;
    void (*run)(Machine *machine, void *const *pointers, const void *numbers);
};

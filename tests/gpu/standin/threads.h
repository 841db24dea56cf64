// Runs a grid on the host, with a coroutine for each thread of a block.
//
// A thread runs alone until its next barrier or shuffle, and a warp until its next barrier. That is as far apart as
// threads may drift, so a missing barrier shows every time. The order of threads and of blocks alternates.
#pragma once

#include <ucontext.h>

#include "common.h"
#include "machine.h"

namespace threads {

constexpr unsigned WARP = 32, MOST = 1024, STACK_BYTES = 128 << 10;

enum class State { Ready, AtBarrier, AtShuffle, Done };

struct Thread {
    void *registers[5];
    bool has_stack;
    State state;
    unsigned long long offered, received;
    unsigned distance;
};

inline Thread all[MOST];
inline void *scheduler[5];
inline Machine machine;
inline const Entry *entry;
inline void *const *pointers;
inline const void *numbers;

// The built-in jumps make no system call, which swapcontext does.
[[gnu::noinline]] inline void jump(void **to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] inline void pause(State state) {
    Thread &own = all[machine.thread.x];
    own.state = state;
    if (!__builtin_setjmp(own.registers)) jump(scheduler);
}

inline unsigned long long exchange(unsigned long long word, unsigned distance) {
    Thread &own = all[machine.thread.x];
    own.offered = word, own.distance = distance;
    pause(State::AtShuffle);
    return own.received;
}

inline void live() {
    for (;;) {
        entry->run(&machine, pointers, numbers);
        pause(State::Done);
    }
}

[[gnu::noinline]] inline void start() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {std::malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, live, 0);
    setcontext(&context);
}

[[gnu::noinline]] inline void resume(unsigned number) {
    machine.thread.x = number;
    if (__builtin_setjmp(scheduler)) return;
    if (all[number].has_stack) jump(all[number].registers);
    all[number].has_stack = true;
    start();
}

// Returns the state that the whole warp ends in.
inline State run_warp(unsigned first, bool backwards) {
    Thread *lanes = all + first;
    for (;;) {
        for (unsigned lane = 0; lane < WARP; ++lane) resume(first + (backwards ? WARP - 1 - lane : lane));
        for (unsigned lane = 0; lane < WARP; ++lane) {
            if (lanes[lane].state != lanes[0].state) undefined("only part of a warp reaches a barrier or a shuffle");
        }
        if (lanes[0].state != State::AtShuffle) return lanes[0].state;
        for (unsigned lane = 0; lane < WARP; ++lane) lanes[lane].received = lanes[(lane ^ lanes[lane].distance) % WARP].offered;
    }
}

inline void run_grid(const Entry *kernel, void *const *arguments, const void *given, unsigned blocks, unsigned count) {
    if (count % WARP != 0) undefined("a block ends in part of a warp, which this emulation does not cover");
    static unsigned grids = 0;
    const bool from_last = ++grids % 2;
    entry = kernel, pointers = arguments, numbers = given;
    machine.barrier = [] { pause(State::AtBarrier); };
    machine.exchange = exchange;
    for (unsigned block = 0; block < blocks; ++block) {
        machine.block.x = from_last ? blocks - 1 - block : block;
        const bool backwards = (block + grids) % 2;
        for (unsigned waiting = count; waiting > 0;) {
            waiting = 0;
            for (unsigned first = 0; first < count; first += WARP) {
                if (run_warp(backwards ? count - WARP - first : first, backwards) == State::AtBarrier) waiting += WARP;
            }
            if (waiting != 0 && waiting != count) undefined("only part of a block reaches a barrier");
        }
    }
}

} // namespace threads

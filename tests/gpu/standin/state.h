// The stand-in driver's objects.
//
// Streams are as lazy as CUDA allows: queued work runs only once something waits for it. So a missing wait, between the
// host and a stream or between two streams, gives wrong values or touches memory that is not there.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "common.h"
#include "machine.h"

struct CUstream_st {
    CUcontext context;
    std::deque<std::function<void()>> queue{};
    size_t done = 0;
    bool is_blocking = false;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph captured = nullptr;

    size_t queued() const { return done + queue.size(); }

    void run_until(size_t position) {
        while (done < position) {
            const auto work = std::move(queue.front());
            queue.pop_front();
            ++done;
            work();
        }
    }
};

struct CUctx_st {
    CUstream_st default_stream{this};
    std::set<CUstream> streams{&default_stream};
    // The size of each allocation that has not been freed, by address.
    std::map<CUdeviceptr, size_t> allocations{};
    size_t allocated = 0;
    // What all further work on a stream fails with.
    CUresult fault = CUDA_SUCCESS;

    bool holds(CUdeviceptr address, size_t bytes) const {
        auto next = allocations.upper_bound(address);
        return next != allocations.begin() && (--next, address + bytes <= next->first + next->second);
    }
};

struct CUevent_st {
    CUstream stream = nullptr;
    size_t position = 0;
};

struct CUfunc_st {
    CUcontext context;
    const Entry *entry;
    size_t pending = 0;
};

struct CUmod_st {
    void *library;
    CUfunc_st function;
};

struct Launch {
    // Null in an empty node.
    CUfunction function = nullptr;
    unsigned blocks = 0, threads = 0;
    std::vector<void *> pointers{};
    std::vector<int> numbers{};
};

struct CUgraphNode_st {
    CUgraph graph;
    size_t position;
    std::vector<size_t> dependencies;
    Launch launch;
};

struct CUgraph_st {
    std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
    CUgraph graph;
    std::vector<size_t> order;
    std::vector<Launch> launches;
};

// Never destroyed, since a library may free its arrays while the process exits.
struct Driver {
    std::recursive_mutex mutex;
    std::deque<CUctx_st> contexts;
    std::map<std::string, long> calls;
    bool is_started = false;
};
inline Driver &driver = *new Driver;
inline thread_local std::vector<CUcontext> context_stack;

#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error

#define STARTED                               \
    const std::lock_guard lock(driver.mutex); \
    ++driver.calls[__func__];                 \
    REQUIRE(driver.is_started, NOT_INITIALIZED)

#define IN_CONTEXT                                    \
    STARTED;                                          \
    REQUIRE(!context_stack.empty(), INVALID_CONTEXT); \
    [[maybe_unused]] const CUcontext context = context_stack.back()

#define FIND_STREAM(stream)                                                       \
    IN_CONTEXT;                                                                   \
    if (context->fault) return context->fault;                                    \
    if (!stream || stream == CU_STREAM_LEGACY) stream = &context->default_stream; \
    REQUIRE(context->streams.count(stream), INVALID_HANDLE)

// Only launches are recorded in a capture, so any other work spoils it.
#define ON_STREAM(stream) \
    FIND_STREAM(stream);  \
    if (stream->capture) return stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

// A stand-in for the CUDA driver, for tests: devices, contexts, streams and memory. It is compiled against NVIDIA's
// cuda.h, and returns the errors that the header documents.
//
// STANDIN_DRIVER_VERSION, STANDIN_DEVICES and STANDIN_ARCHITECTURE describe the machine.

#include <cstring>
#include <utility>

#include "state.h"

extern "C" [[gnu::weak]] void __asan_poison_memory_region(const void *, size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const void *, size_t);

constexpr size_t MEMORY_BYTES = size_t(4) << 30;
// Larger allocations are left untouched, so that they cost nothing.
constexpr size_t MOST_SCRAMBLED = size_t(256) << 20;

// How often an entry point has been called.
extern "C" long standin_calls(const char *name) {
    const std::lock_guard lock(driver.mutex);
    return driver.calls[name];
}

// Makes the current context fail with `status`, as it does after a kernel's fault. Zero undoes that.
extern "C" int standin_fail(int status) {
    IN_CONTEXT;
    return context->fault = CUresult(status), CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char **name) {
#define NAME(error) \
    if (status == CUDA_ERROR_##error) return *name = "CUDA_ERROR_" #error, CUDA_SUCCESS;
    NAME(ASSERT) NAME(ILLEGAL_ADDRESS) NAME(INVALID_CONTEXT) NAME(INVALID_DEVICE) NAME(INVALID_HANDLE) NAME(INVALID_IMAGE)
    NAME(INVALID_VALUE) NAME(NO_BINARY_FOR_GPU) NAME(NOT_FOUND) NAME(NOT_INITIALIZED) NAME(NOT_SUPPORTED)
    NAME(STREAM_CAPTURE_UNSUPPORTED)
    return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
}

// Real NVRTC asks a driver for this when it finds one.
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDriverGetVersion(int *version) { return *version = std::stoi(setting("STANDIN_DRIVER_VERSION", "13000")), CUDA_SUCCESS; }

CUresult cuInit(unsigned flags) {
    const std::lock_guard lock(driver.mutex);
    REQUIRE(flags == 0, INVALID_VALUE);
    driver.contexts.resize(std::stoi(setting("STANDIN_DEVICES", "2")));
    REQUIRE(!driver.contexts.empty(), NO_DEVICE);
    return driver.is_started = true, CUDA_SUCCESS;
}

#define ON_DEVICE(device) \
    STARTED;              \
    REQUIRE(size_t(device) < driver.contexts.size(), INVALID_DEVICE)

CUresult cuDeviceGetCount(int *count) {
    STARTED;
    return *count = driver.contexts.size(), CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ON_DEVICE(ordinal);
    return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ON_DEVICE(device);
    return std::snprintf(name, length, "Stand-in for tests"), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ON_DEVICE(device);
    return *bytes = MEMORY_BYTES, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ON_DEVICE(device);
    const int architecture = std::stoi(setting("STANDIN_ARCHITECTURE", "80"));
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = architecture / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = architecture % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = 1, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ON_DEVICE(device);
    return *context = &driver.contexts[device], CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    STARTED;
    REQUIRE(context, INVALID_CONTEXT);
    return context_stack.push_back(context), CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *popped) {
    IN_CONTEXT;
    if (popped) *popped = context;
    return context_stack.pop_back(), CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    for (CUstream stream : context->streams) {
        if (stream->capture) return stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    for (CUstream stream : context->streams) stream->run_until(stream->queued());
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    context->streams.insert(*stream = new CUstream_st{context});
    return (*stream)->is_blocking = flags == CU_STREAM_DEFAULT, CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    ON_STREAM(stream);
    REQUIRE(stream != &context->default_stream, STREAM_CAPTURE_UNSUPPORTED);
    stream->captured = new CUgraph_st;
    return stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    FIND_STREAM(stream);
    for (CUstream other : context->streams) {
        REQUIRE(stream != &context->default_stream || !other->is_blocking || !other->capture, STREAM_CAPTURE_IMPLICIT);
    }
    return *status = stream->capture, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    FIND_STREAM(stream);
    const CUstreamCaptureStatus status = std::exchange(stream->capture, CU_STREAM_CAPTURE_STATUS_NONE);
    REQUIRE(status, ILLEGAL_STATE);
    if (graph) *graph = stream->captured;
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ON_STREAM(stream);
    return stream->run_until(stream->queued()), CUDA_SUCCESS;
}

// The object stays, since other streams may still wait for its events.
CUresult cuStreamDestroy(CUstream stream) {
    ON_STREAM(stream);
    REQUIRE(stream != &context->default_stream, INVALID_HANDLE);
    stream->run_until(stream->queued());
    return context->streams.erase(stream), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned) {
    IN_CONTEXT;
    return *event = new CUevent_st, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ON_STREAM(stream);
    return *event = {stream, stream->queued()}, CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ON_STREAM(stream);
    REQUIRE(event && flags == 0, INVALID_VALUE);
    if (event->stream) stream->queue.push_back([recorded = *event] { recorded.stream->run_until(recorded.position); });
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    IN_CONTEXT;
    return delete event, CUDA_SUCCESS;
}

// A pool is its device's context.
CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ON_DEVICE(properties->location.id);
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    for (unsigned char byte : properties->reserved) REQUIRE(byte == 0, INVALID_VALUE);
    return *pool = (CUmemoryPool)&driver.contexts[properties->location.id], CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    STARTED;
    REQUIRE(pool && value && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    ON_STREAM(stream);
    REQUIRE(bytes > 0 && pool == (CUmemoryPool)context, INVALID_VALUE);
    void *memory;
    REQUIRE(bytes <= MEMORY_BYTES - context->allocated && posix_memalign(&memory, 256, bytes) == 0, OUT_OF_MEMORY);
    context->allocated += context->allocations[*address = (CUdeviceptr)memory] = bytes;
    if (bytes > MOST_SCRAMBLED) return CUDA_SUCCESS;
    if (__asan_poison_memory_region) __asan_poison_memory_region(memory, bytes);
    stream->queue.push_back([=] {
        if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(memory, bytes);
        std::memset(memory, 0xff, bytes);
    });
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ON_STREAM(stream);
    REQUIRE(context->allocations.count(address), INVALID_VALUE);
    context->allocated -= context->allocations.extract(address).mapped();
    return stream->queue.push_back([=] { std::free((void *)address); }), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
    ON_STREAM(stream);
    REQUIRE(context->holds(to, bytes), INVALID_VALUE);
    return stream->queue.push_back([=] { std::memset((void *)to, byte, bytes); }), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ON_STREAM(stream);
    REQUIRE(context->holds(to, bytes), INVALID_VALUE);
    return stream->queue.push_back([=] { std::memcpy((void *)to, from, bytes); }), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ON_STREAM(stream);
    REQUIRE(context->holds(from, bytes), INVALID_VALUE);
    return stream->queue.push_back([=] { std::memcpy(to, (void *)from, bytes); }), CUDA_SUCCESS;
}

// A stand-in for the CUDA driver, for tests: modules, launches and graphs.

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstring>

#include "state.h"
#include "threads.h"

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    REQUIRE(std::memcmp(image, ELFMAG, SELFMAG) == 0, INVALID_IMAGE);
    ElfW(Ehdr) header;
    std::memcpy(&header, image, sizeof header);
    const ssize_t bytes = header.e_shoff + header.e_shnum * header.e_shentsize;
    std::string path = setting("TMPDIR", "/tmp") + "/einjit-standin-XXXXXX";
    const int file = mkstemp(path.data());
    void *library = write(file, image, bytes) == bytes ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    close(file), unlink(path.c_str());
    REQUIRE(library, NO_BINARY_FOR_GPU);
    return *module = new CUmod_st{library, {context, (const Entry *)dlsym(library, "entry")}}, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    REQUIRE(std::strcmp(module->function.entry->name, name) == 0, NOT_FOUND);
    return *function = &module->function, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    REQUIRE(module->function.context == context, INVALID_CONTEXT);
    if (module->function.pending > 0) undefined("a module is unloaded while its launches are queued");
    dlclose(module->library);
    return delete module, CUDA_SUCCESS;
}

// Checks a launch against the limits of compute capability 8.0, and copies its arguments.
static CUresult describe(Launch &launch, const CUDA_KERNEL_NODE_PARAMS &given, CUcontext context) {
    REQUIRE(given.func && given.func->context == context, INVALID_HANDLE);
    REQUIRE(given.gridDimX >= 1 && given.gridDimX <= 0x7fffffffu && given.sharedMemBytes <= 48 << 10, INVALID_VALUE);
    REQUIRE(given.blockDimX >= 1 && given.blockDimX <= threads::MOST, INVALID_VALUE);
    REQUIRE(given.blockDimX <= given.func->entry->launch_bound && given.kernelParams && !given.extra, INVALID_VALUE);
    REQUIRE(given.gridDimY == 1 && given.gridDimZ == 1 && given.blockDimY == 1 && given.blockDimZ == 1, NOT_SUPPORTED);
    launch = {given.func, given.gridDimX, given.blockDimX};
    for (unsigned position = 0; position < given.func->entry->pointers; ++position) {
        launch.pointers.push_back(*(void **)given.kernelParams[position]);
    }
    if (const unsigned count = given.func->entry->number_bytes / sizeof(int)) {
        const int *numbers = (const int *)given.kernelParams[launch.pointers.size()];
        launch.numbers.assign(numbers, numbers + count);
    }
    return CUDA_SUCCESS;
}

static CUresult enqueue(const Launch &launch, CUstream stream) {
    for (void *pointer : launch.pointers) REQUIRE(stream->context->holds((CUdeviceptr)pointer, 1), ILLEGAL_ADDRESS);
    ++launch.function->pending;
    stream->queue.push_back([launch] {
        threads::run_grid(launch.function->entry, launch.pointers.data(), launch.numbers.data(), launch.blocks, launch.threads);
        --launch.function->pending;
    });
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **extra) {
    FIND_STREAM(stream);
    const CUDA_KERNEL_NODE_PARAMS given{function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, arguments, extra, {}, {}};
    if (stream->capture) {
        CUgraphNode before = stream->captured->nodes.empty() ? nullptr : &stream->captured->nodes.back(), node;
        return cuGraphAddKernelNode(&node, stream->captured, &before, before != nullptr, &given);
    }
    Launch launch;
    const CUresult status = describe(launch, given, context);
    return status ? status : enqueue(launch, stream);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    STARTED;
    REQUIRE(flags == 0, INVALID_VALUE);
    return *graph = new CUgraph_st, CUDA_SUCCESS;
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count) {
    STARTED;
    std::set<size_t> before;
    for (size_t position = 0; position < count; ++position) {
        REQUIRE(dependencies[position]->graph == graph && before.insert(dependencies[position]->position).second, INVALID_VALUE);
    }
    graph->nodes.push_back({graph, graph->nodes.size(), {before.begin(), before.end()}, {}});
    return *node = &graph->nodes.back(), CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *given) {
    IN_CONTEXT;
    const CUresult status = cuGraphAddEmptyNode(node, graph, dependencies, count);
    return status ? status : describe((*node)->launch, *given, context);
}

// The newest node that is ready goes first, so that a missing edge shows.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long) {
    IN_CONTEXT;
    *instance = new CUgraphExec_st{graph, {}, {}};
    std::vector<size_t> missing, ready;
    std::vector<std::vector<size_t>> followers(graph->nodes.size());
    for (const CUgraphNode_st &node : graph->nodes) {
        (*instance)->launches.push_back(node.launch);
        missing.push_back(node.dependencies.size());
        for (size_t before : node.dependencies) followers[before].push_back(node.position);
        if (node.dependencies.empty()) ready.push_back(node.position);
    }
    while (!ready.empty()) {
        const size_t next = ready.back();
        ready.pop_back();
        (*instance)->order.push_back(next);
        for (size_t follower : followers[next]) {
            if (--missing[follower] == 0) ready.push_back(follower);
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *given) {
    IN_CONTEXT;
    REQUIRE(node->graph == instance->graph && node->launch.function, INVALID_VALUE);
    return describe(instance->launches[node->position], *given, context);
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
    ON_STREAM(stream);
    for (size_t position : instance->order) {
        const Launch &launch = instance->launches[position];
        if (const CUresult status = launch.function ? enqueue(launch, stream) : CUDA_SUCCESS) return status;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
    STARTED;
    return delete instance, CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    STARTED;
    return delete graph, CUDA_SUCCESS;
}

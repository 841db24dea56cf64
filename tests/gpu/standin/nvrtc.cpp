// A stand-in for NVRTC, for tests. Its "cubin", and its "PTX" too, is a host library that g++ makes of the same text.
//
// STANDIN_REPLACE and STANDIN_WITH plant a fault in every kernel. STANDIN_NVRTC_MAJOR is its version, unless its file
// is named as that of version 12.

#include <dlfcn.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "common.h"

struct _nvrtcProgram {
    std::string source, code, log;
};

static int major_version() {
    Dl_info own;
    dladdr((void *)major_version, &own);
    return std::strstr(own.dli_fname, ".so.12") ? 12 : std::stoi(setting("STANDIN_NVRTC_MAJOR", "13"));
}

static const std::vector<int> ARCHITECTURES = {major_version() == 12 ? 61 : 75, 80, 86, 89, 90};

static std::string read_all(const std::string &path) {
    std::string bytes;
    if (FILE *file = std::fopen(path.c_str(), "rbe")) {
        char chunk[4096];
        while (size_t length = std::fread(chunk, 1, sizeof chunk, file)) bytes.append(chunk, length);
        std::fclose(file);
    }
    return bytes;
}

// Runs a shell command without the sanitizers that this process has preloaded.
static bool succeeds(const std::string &command) {
    const std::string path = "PATH=" + setting("PATH", "");
    const char *arguments[] = {"sh", "-c", command.c_str(), nullptr}, *environment[] = {path.c_str(), nullptr};
    pid_t child;
    int status = 1;
    if (posix_spawnp(&child, "sh", nullptr, nullptr, (char **)arguments, (char **)environment) == 0) waitpid(child, &status, 0);
    return status == 0;
}

static std::string with_planted_fault(std::string source) {
    const std::string from = setting("STANDIN_REPLACE", ""), to = setting("STANDIN_WITH", "");
    for (size_t at = 0; !from.empty() && (at = source.find(from, at)) != source.npos; at += to.size()) {
        source.replace(at, from.size(), to);
    }
    return source;
}

static std::atomic<long> compilations;

extern "C" long standin_compilations() { return compilations; }

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    ++compilations;
    const std::string source = with_planted_fault(program->source);
    // Like NVRTC, it fuses products and sums unless it is told not to.
    std::string flags = "-ffp-contract=fast";
    for (int option = 0; option < count; ++option) {
        if (std::strcmp(options[option], "--fmad=false") == 0) flags = "-ffp-contract=off";
        int architecture;
        if (std::sscanf(options[option], "--gpu-architecture=%*[a-z]_%d", &architecture) != 1) continue;
        if (!std::count(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architecture)) return NVRTC_ERROR_INVALID_OPTION;
        if (architecture < 80 && source.find("load_squares<") != source.npos) return NVRTC_ERROR_COMPILATION;
    }
    // Misaligned vectors fault on a GPU, and an offset that overflows is wrong anywhere.
    if (dlsym(RTLD_DEFAULT, "__asan_init")) {
        flags += " -fsanitize=address,alignment,bounds,signed-integer-overflow,shift,float-cast-overflow"
                 " -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope";
    }
    char name[128];
    unsigned bound;
    const size_t head = source.find("__launch_bounds__");
    if (head == source.npos || std::sscanf(&source[head], "__launch_bounds__(%u%*[^\n] %127[^(]", &bound, name) != 2) {
        return NVRTC_ERROR_COMPILATION;
    }

    std::string folder = setting("TMPDIR", "/tmp") + "/einjit-standin-XXXXXX";
    if (!mkdtemp(folder.data())) return NVRTC_ERROR_INTERNAL_ERROR;
    const std::string text = folder + "/kernel.cpp", library = folder + "/kernel.so", log = folder + "/log";
    if (FILE *file = std::fopen(text.c_str(), "we")) {
        std::fprintf(file, "%s\nEXPORT(%s, %u)\n", source.c_str(), name, bound);
        std::fclose(file);
    }
    const bool compiled = succeeds("exec g++ -std=c++17 -Og -pipe -shared -fPIC -nostdinc -nostdlib -fno-exceptions "
                                   "-fno-strict-aliasing -fno-gnu-unique -Wl,-Bsymbolic -include '" SHIM "' " +
                                   flags + " '" + text + "' -o '" + library + "' 2>'" + log + "'");
    program->code = read_all(library), program->log = read_all(log);
    for (const std::string &path : {text, library, log, folder}) std::remove(path.c_str());
    return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = major_version(), *minor = 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return *count = std::size(ARCHITECTURES), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int *list) { return std::copy(ARCHITECTURES.begin(), ARCHITECTURES.end(), list), NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int, const char *const *,
                               const char *const *) {
    return *program = new _nvrtcProgram{source, "", ""}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) { return delete *program, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) { return *size = program->code.size(), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *to) { return program->code.copy(to, std::string::npos), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) { return *size = program->log.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *to) { return std::strcpy(to, program->log.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) { return nvrtcGetCUBINSize(program, size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *to) { return nvrtcGetCUBIN(program, to); }

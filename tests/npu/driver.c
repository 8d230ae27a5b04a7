/* A stand-in libcdsprpc.so, which runs the firmware $SIM_FIRMWARE: under qemu-hexagon, unless $SIM_NATIVE is
 * set. $SIM_DSP_LIBRARY, if set, takes the place of the library that wyrm asks for. */
#include "npu/bridge.h"
#include "phone/sim.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { COMPUTE_DOMAIN = 3, BAD_PARAMETER = 0x0E, WAS_RESET = 0x68, HANDLE = 77, METHOD_RUN = 4 };
enum { CONNECTION_REFUSED = 0x72, RPC_ERROR = 0x200 };
#define CANNOT_LOAD ((int)0x80000406)
#define FAILS has_trait("fail-", __func__)

static bridge *shared;
static void *addresses[BRIDGE_BUFFERS];
static int file, channel = -1;
static uint32_t next_grain = 1;
static pid_t emulator;
static bool unsigned_allowed;

static bool has_trait(const char *prefix, const char *word) {
    char trait[64];
    snprintf(trait, sizeof trait, "late-%s%s", prefix, word);
    return sim_trait(trait + strlen("late-")) || (shared && shared->runs >= shared->late && sim_trait(trait));
}

static void hang_if(const char *trait) {
    for (; has_trait("", trait); usleep(10000))
        sim_journal("stuck");
}

static void prepare(void) {
    if (shared)
        return;
    file = memfd_create("rpcmem", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, (off_t)1 << 40) != 0)
        abort();
    shared = mmap(NULL, BRIDGE_GRAIN, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static int call(uint32_t scalars) {
    char byte = 0;
    shared->scalars = scalars;
    if (send(channel, &byte, 1, MSG_NOSIGNAL) != 1 || read(channel, &byte, 1) != 1)
        return WAS_RESET;
    return shared->result;
}

static void start_emulator(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (emulator = fork()) < 0)
        abort();
    if (emulator == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        const char *journal = getenv("SIM_JOURNAL"), *firmware = getenv("SIM_FIRMWARE");
        const int nowhere = open("/dev/null", O_WRONLY);
        dup2(file, BRIDGE_FILE);
        dup2(ends[1], BRIDGE_SOCKET);
        dup2(journal ? open(journal, O_WRONLY | O_APPEND | O_CREAT, 0600) : nowhere, BRIDGE_JOURNAL);
        dup2(nowhere, STDOUT_FILENO);
        const char *cpu = getenv("SIM_QEMU_CPU"), *native = getenv("SIM_NATIVE");
        if (firmware && native && *native)
            execle(firmware, firmware, (char *)NULL, (char *[]){NULL});
        dup2(nowhere, STDERR_FILENO);
        execlp("qemu-hexagon", "qemu-hexagon", "-cpu", cpu ? cpu : "v67", firmware, (char *)NULL);
        _exit(1);
    }
    close(ends[1]);
    channel = ends[0];
}

static void stop_emulator(void) {
    kill(emulator, SIGKILL);
    waitpid(emulator, NULL, 0);
    close(channel);
    emulator = 0;
}

int remote_handle64_open(const char *uri, uint64_t *handle) {
    char name[64], entry[64], domain[8];
    const char *folders = getenv("ADSP_LIBRARY_PATH"), *other = getenv("SIM_DSP_LIBRARY");
    if (has_trait("", "refused"))
        return CONNECTION_REFUSED;
    if (FAILS || !unsigned_allowed || !folders || emulator ||
        sscanf(uri, "file:///%63[^?]?%63[^&]&_modver=1.0&_dom=%7s", name, entry, domain) != 3 ||
        strcmp(domain, "cdsp") != 0)
        return CANNOT_LOAD;
    hang_if("npu-hang");
    prepare();
    snprintf(shared->library, sizeof shared->library, "%.*s/%s", (int)strcspn(folders, ";"), folders, name);
    if (other && *other)
        snprintf(shared->library, sizeof shared->library, "%s", other);
    snprintf(shared->traits, sizeof shared->traits, "%s", getenv("SIM_TRAITS") ? getenv("SIM_TRAITS") : "");
    shared->late = getenv("SIM_LATE") ? (int32_t)strtol(getenv("SIM_LATE"), NULL, 10) : 0;
    snprintf((char *)shared->arguments[1], sizeof shared->arguments[1], "%s", entry);
    shared->runs = 0;
    sim_journal("npu-open");
    start_emulator();
    *handle = HANDLE;
    if (call(0x00020001) == 0)
        return 0;
    stop_emulator();
    return CANNOT_LOAD;
}

int remote_handle64_invoke(uint64_t handle, uint32_t scalars, const uint64_t *args) {
    shared->runs += scalars >> 24 == METHOD_RUN;
    if (FAILS || handle != HANDLE || (scalars & 0xFFFFFF) != 0x010100 || args[1] > 256 || args[3] > 256)
        return BAD_PARAMETER;
    if (has_trait("", "rpc-error"))
        return RPC_ERROR;
    void *in, *out; /* each argument is a pointer and a length */
    memcpy((void *)&in, &args[0], sizeof in);
    memcpy((void *)&out, &args[2], sizeof out);
    shared->sizes[0] = (uint32_t)args[1];
    shared->sizes[1] = (uint32_t)args[3];
    memcpy(shared->arguments[0], in, args[1]);
    const int result = call(scalars);
    memcpy(out, shared->arguments[1], args[3]);
    return result;
}

int remote_handle64_close(uint64_t handle) {
    hang_if("close-hang");
    sim_journal("npu-close");
    const int result = handle == HANDLE ? call(0x01000010) : BAD_PARAMETER;
    stop_emulator();
    return FAILS ? -1 : result;
}

int remote_session_control(uint32_t request, const uint32_t *data, uint32_t size) {
    if (FAILS || data[0] != COMPUTE_DOMAIN)
        return 0x14;
    unsigned_allowed |= request == 2 && size == 8 && data[1] == 1;
    if (request == 6)
        hang_if("kill-hang");
    if (request == 6 && has_trait("no-", "kill"))
        sim_journal("stuck");
    else if (request == 6 && emulator)
        kill(emulator, SIGKILL);
    return 0;
}

int remote_handle_control(uint32_t request, uint32_t *data, uint32_t size) {
    if (FAILS || request != 2 || size != 12)
        return 0x14;
    data[2] = data[1] != 6 ? 0 : sim_trait("v68") ? 0x68 : sim_trait("v73") ? 0x8C73 : 0x8C75;
    return 0;
}

int remote_handle64_control(uint64_t handle, uint32_t request, const uint32_t *data, uint32_t size) {
    if (FAILS || handle != HANDLE || request != 1 || size != 8)
        return 0x14;
    sim_journal(data[0] ? "latency low" : "latency usual");
    return 0;
}

static int descriptor_of(const void *memory) {
    for (int fd = 3; fd < BRIDGE_BUFFERS; fd++)
        if (addresses[fd] == memory)
            return fd;
    return -1;
}

static void *allocate(int heap, size_t size) {
    prepare();
    const int fd = descriptor_of(NULL);
    if (fd < 0 || heap != 25 || size == 0 || size > 1 << 30)
        return NULL;
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)next_grain * BRIDGE_GRAIN);
    if (memory == MAP_FAILED)
        return NULL;
    shared->buffers[fd] = (struct bridge_buffer){next_grain, (uint32_t)size, false};
    addresses[fd] = memory;
    next_grain += (uint32_t)(size / BRIDGE_GRAIN + 1);
    return memset(addresses[fd], 0xA5, size);
}

void *rpcmem_alloc(int heap, uint32_t flags, int size) {
    return FAILS || flags != 1 ? NULL : allocate(heap, (size_t)size);
}

void *rpcmem_alloc2(int heap, uint32_t flags, size_t size) {
    return FAILS || flags != 1 ? NULL : allocate(heap, size);
}

void rpcmem_free(void *memory) {
    const int fd = descriptor_of(memory);
    struct bridge_buffer *b = &shared->buffers[fd];
    munmap(memory, b->size);
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)b->grain * BRIDGE_GRAIN, b->size);
    *b = (struct bridge_buffer){0};
    addresses[fd] = NULL;
}

int rpcmem_to_fd(void *memory) {
    return FAILS ? -1 : descriptor_of(memory);
}

int fastrpc_mmap(int domain, int fd, void *address, int offset, size_t size, int flags) {
    if (FAILS || domain != COMPUTE_DOMAIN || fd != descriptor_of(address) || offset != 0 || flags != 3 ||
        size != shared->buffers[fd].size)
        return BAD_PARAMETER;
    shared->buffers[fd].registered = true;
    return 0;
}

int fastrpc_munmap(int domain, int fd, void *address, size_t size) {
    if (FAILS || domain != COMPUTE_DOMAIN || fd != descriptor_of(address) || size != shared->buffers[fd].size)
        return BAD_PARAMETER;
    shared->buffers[fd].registered = false;
    return 0;
}

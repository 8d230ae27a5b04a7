/* Holds a server's work where a test wants it. While the file in WYRM_TEST_GATE exists, the engine takes only
 * as many steps in all as that has bytes. Meanwhile the scheduler rests, as it does on a hot phone, so it
 * still admits jobs and sees cancellations. */
#include "wyrm.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>

__typeof__(wyrm_engine_rest) __real_wyrm_engine_rest, __wrap_wyrm_engine_rest;

bool __wrap_wyrm_engine_rest(wyrm_engine *engine) {
    const char *path = getenv("WYRM_TEST_GATE");
    struct stat gate;
    if (!path || stat(path, &gate) != 0 || wyrm_engine_describe(engine).steps < (uint64_t)gate.st_size)
        return __real_wyrm_engine_rest(engine);
    poll(NULL, 0, 5);
    return true;
}

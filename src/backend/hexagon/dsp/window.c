/* The buffers that are mapped into the DSP's 32-bit address space. A step visits them in a circle, so the one
 * to give up is the one used last: the early layers stay, and a window slides over the others. */
#include "dsp.h"
#include "imports.h"

enum { MAX_MAPPINGS = 16, READ_WRITE = 3 };

static struct mapping {
    dsp_buffer buffer;
    uint8_t *address; /* NULL for a free entry */
    uint64_t used;
} mappings[MAX_MAPPINGS];

static uint64_t uses;
static uint32_t mapped_bytes;

static bool has_second_version(void) {
    return HAP_mmap2 && HAP_munmap2;
}

bool window_possible(dsp_reply *reply) {
    if (has_second_version())
        return true;
    NEED(0, HAP_mmap);
    NEED(0, HAP_munmap);
    return true;
}

static bool unmap(struct mapping *m, dsp_reply *reply) {
    const int code = has_second_version() ? HAP_munmap2(m->address, m->buffer.size)
                                          : HAP_munmap(m->address, (int)m->buffer.size);
    mapped_bytes -= m->buffer.size;
    m->address = NULL;
    return code == 0 || reply_fail(reply, "HAP_munmap failed", code);
}

static uint8_t *map(dsp_buffer b) {
    void *address = has_second_version() ? HAP_mmap2(NULL, b.size, READ_WRITE, 0, b.fd, 0)
                                         : HAP_mmap(NULL, (int)b.size, READ_WRITE, 0, b.fd, 0);
    return address == (void *)-1 ? NULL : address;
}

uint8_t *window_map(dsp_buffer buffer, int keep, uint32_t window, dsp_reply *reply) {
    while (window_possible(reply)) {
        struct mapping *spare = NULL, *newest = NULL;
        for (struct mapping *m = mappings; m < mappings + MAX_MAPPINGS; m++) {
            if (!m->address) {
                spare = m;
            } else if (m->buffer.fd == buffer.fd) {
                m->used = ++uses;
                return m->address;
            } else if (m->buffer.fd != keep && (!newest || m->used > newest->used)) {
                newest = m;
            }
        }
        /* The firmware has the last word either way: it may refuse within the window, or allow beyond it. */
        const bool fits = (uint64_t)mapped_bytes + buffer.size <= window;
        if (spare && (fits || !newest) && (spare->address = map(buffer))) {
            spare->buffer = buffer;
            spare->used = ++uses;
            mapped_bytes += buffer.size;
            return spare->address;
        }
        if (!newest)
            reply_fail(reply, "HAP_mmap failed", 0);
        if (!newest || !synchronise(reply) || !unmap(newest, reply))
            break;
    }
    return NULL;
}

bool window_unmap(int fd, dsp_reply *reply) {
    for (struct mapping *m = mappings; m < mappings + MAX_MAPPINGS; m++)
        if (m->address && m->buffer.fd == fd)
            return unmap(m, reply);
    return true;
}

void window_close(void) {
    dsp_reply unheard = {0};
    for (struct mapping *m = mappings; m < mappings + MAX_MAPPINGS; m++)
        if (m->address)
            unmap(m, &unheard);
}

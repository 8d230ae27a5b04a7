/* The firmware's machine under qemu-hexagon: the loader, memory and threads. */
#include "firmware.h"

enum { FILE_LIMIT = 1 << 20, IMAGE_LIMIT = 2 << 20, PAGE_BYTES = 4096 };
enum { PT_LOAD = 1, PT_DYNAMIC = 2, GLOB_DAT = 33, JMP_SLOT = 34, RELATIVE = 35, WEAK = 2, WRITABLE = 2 };
enum {
    DT_PLTRELSZ = 2,
    DT_HASH = 4,
    DT_STRTAB = 5,
    DT_SYMTAB = 6,
    DT_RELA = 7,
    DT_RELASZ = 8,
    DT_JMPREL = 23
};

typedef struct segment {
    uint32_t type, offset, address, physical, file_size, size, flags, alignment;
} segment;

typedef struct symbol {
    uint32_t name, value, size;
    uint8_t info, other;
    uint16_t section;
} symbol;

static uint8_t *image;
static uint32_t dynamic[DT_JMPREL + 1];

static struct thread {
    volatile int id; /* cleared by the kernel when the thread ends */
    uint8_t *stack, *stack_end;
    void (*run)(void *);
    void *argument;
} threads[MAX_THREADS];

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
    register long r4 __asm__("r4") = e, r5 __asm__("r5") = f, r6 __asm__("r6") = number;
    __asm__ volatile("trap0(#1)"
                     : "+r"(r0)
                     : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6)
                     : "memory");
    return r0;
}

int thread_number(void) {
    const uint8_t *here = __builtin_frame_address(0);
    for (int i = 1; i < MAX_THREADS; i++)
        if (threads[i].id && here >= threads[i].stack && here <= threads[i].stack_end)
            return i;
    return 0;
}

void thread_end(void) {
    SYSTEM(exit, 0, 0, 0);
}

static void run_thread(void) {
    const struct thread *t = &threads[thread_number()];
    t->run(t->argument);
    thread_end();
}

/* Reads the attributes by their published offsets. */
bool thread_begin(int number, const void *attributes, void (*run)(void *), void *argument) {
    enum { AS_A_THREAD = 0x50F00, CLEAR_ID = 0x200000 };
    struct thread *t = &threads[number];
    uint8_t *stack = ((uint8_t *const *)attributes)[28 / 4];
    *t = (struct thread){1, stack, stack + ((const uint32_t *)attributes)[24 / 4], run, argument};
    register long r0 __asm__("r0") = AS_A_THREAD | CLEAR_ID, r1 __asm__("r1") = (long)t->stack_end;
    register long r3 __asm__("r3") = (long)&t->id, r4 __asm__("r4") = (long)&t->id,
                     r6 __asm__("r6") = SYS_clone;
    __asm__ volatile("trap0(#1)\np0 = cmp.eq(r0, #0)\nif (p0) callr %5"
                     : "+r"(r0)
                     : "r"(r1), "r"(r3), "r"(r4), "r"(r6), "r"(run_thread)
                     : "p0", "r31", "memory");
    return r0 >= 0;
}

void thread_await(int number) {
    while (threads[number].id)
        SYSTEM(futex, &threads[number].id, FUTEX_WAIT, 1);
}

bool unmap_memory(void *address, uint32_t size) {
    return SYSTEM(munmap, address, size, 0) == 0;
}

void *map_memory(uint32_t size, uint32_t grain) {
    enum { SHARED = 1, PRIVATE_ANONYMOUS = 0x22 };
    return (void *)(grain ? syscall(SYS_mmap2, 0, size, 3, SHARED, BRIDGE_FILE,
                                    (grain - 1) * (BRIDGE_GRAIN / 4096))
                          : syscall(SYS_mmap2, 0, size, 7, PRIVATE_ANONYMOUS, -1, 0));
}

static const char *name_of(const symbol *s) {
    return (const char *)image + dynamic[DT_STRTAB] + s->name;
}

static bool relocate(uint32_t table, uint32_t size) {
    for (const uint32_t *r = (uint32_t *)(image + table); r < (uint32_t *)(image + table + size); r += 3) {
        const symbol *s = (symbol *)(image + dynamic[DT_SYMTAB]) + (r[1] >> 8);
        const int type = r[1] & 0xFF;
        uint8_t *target = image + s->value;
        if (type != RELATIVE && type != GLOB_DAT && type != JMP_SLOT)
            return false;
        if (type != RELATIVE && !s->section) {
            target = has_trait("no-", name_of(s)) ? NULL : find_service(name_of(s));
            if (!target && s->info >> 4 != WEAK)
                return false;
        }
        *(uint8_t **)(image + r[0]) = target + r[2];
    }
    return true;
}

/* Takes what phones are reported to take, and no more. */
static void *load(const char *path, const char *entry) {
    uint8_t *file = map_memory(FILE_LIMIT, 0);
    image = map_memory(IMAGE_LIMIT + BRIDGE_GRAIN, 0);
    if (SYSTEM(read, SYSTEM(openat, -100, path, 0), file, FILE_LIMIT) < 52)
        return NULL;
    const segment *s = (segment *)(file + *(uint32_t *)(file + 28));
    /* qemu's pages are of 64 KiB, and one that held both code and data would fault at every write. */
    for (int i = 0; i < *(uint16_t *)(file + 44); i++)
        if (s[i].type == PT_LOAD && s[i].flags & WRITABLE)
            image += -s[i].address % BRIDGE_GRAIN;
    int loaded = 0;
    for (int left = *(uint16_t *)(file + 44); left > 0; left--, s++) {
        for (const uint32_t *d = (uint32_t *)(file + s->offset); s->type == PT_DYNAMIC && d[0]; d += 2)
            if (d[0] <= DT_JMPREL)
                dynamic[d[0]] = d[1];
        if (s->type != PT_LOAD)
            continue;
        if (s->offset % PAGE_BYTES || s->address % PAGE_BYTES || s->address + s->size > IMAGE_LIMIT)
            return NULL;
        __builtin_memcpy(image + s->address, file + s->offset, s->file_size);
        loaded++;
    }
    if (loaded != 2 || !dynamic[DT_HASH] || !relocate(dynamic[DT_RELA], dynamic[DT_RELASZ]) ||
        !relocate(dynamic[DT_JMPREL], dynamic[DT_PLTRELSZ]))
        return NULL;
    const symbol *symbols = (symbol *)(image + dynamic[DT_SYMTAB]);
    for (uint32_t i = 0; i < ((uint32_t *)(image + dynamic[DT_HASH]))[1]; i++)
        if (symbols[i].section && same_text(name_of(&symbols[i]), entry))
            return image + symbols[i].value;
    return NULL;
}

void _start(void) {
    shared = map_memory(BRIDGE_GRAIN, 1);
    answer_calls(load(shared->library, (char *)shared->arguments[1]));
}

#include "firmware.h"

enum { FILE_LIMIT = 1 << 20, IMAGE_LIMIT = 2 << 20, PAGE_BYTES = 4096, METHOD_RUN = 4 };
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

bridge *shared;
static uint8_t *image;
static uint32_t dynamic[DT_JMPREL + 1];
static int runs;

static const char *after(const char *text, const char *prefix) {
    for (; text && *prefix; prefix++)
        text = *text == *prefix ? text + 1 : NULL;
    return text;
}

bool same_text(const char *a, const char *b) {
    return (a = after(a, b)) && !*a;
}

bool has_trait(const char *prefix, const char *word) {
    for (const char *at = shared->traits; *at; at++) {
        if (at > shared->traits && at[-1] != ' ')
            continue;
        const char *late = runs >= shared->late ? after(at, "late-") : NULL;
        const char *end = after(after(late ? late : at, prefix), word);
        if (end && (*end == ' ' || !*end))
            return true;
    }
    return false;
}

void journal(const char *event) {
    char line[128] = "0 ";
    int size = 2;
    while (*event)
        line[size++] = *event++;
    line[size++] = '\n';
    SYSTEM(WRITE, BRIDGE_JOURNAL, line, size);
}

void *map_memory(uint32_t size, uint32_t grain) {
    enum { SHARED = 1, PRIVATE_ANONYMOUS = 0x22 };
    return (void *)(grain ? system_call(MMAP, 0, size, 3, SHARED, BRIDGE_FILE,
                                        (grain - 1) * (BRIDGE_GRAIN / 4096))
                          : system_call(MMAP, 0, size, 7, PRIVATE_ANONYMOUS, -1, 0));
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
    if (SYSTEM(READ, SYSTEM(OPENAT, -100, path, 0), file, FILE_LIMIT) < 52)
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
    int (*invoke)(uint64_t, uint32_t, void *) = load(shared->library, (char *)shared->arguments[1]);
    uint64_t handle = 0;
    for (char byte; invoke && SYSTEM(READ, BRIDGE_SOCKET, &byte, 1) == 1;
         SYSTEM(WRITE, BRIDGE_SOCKET, &byte, 1)) {
        const uint32_t method = shared->scalars >> 24;
        _Alignas(8) uint32_t args[6] = {(uint32_t)shared->arguments[0], shared->sizes[0],
                                        (uint32_t)shared->arguments[1], shared->sizes[1]};
        runs += method == METHOD_RUN;
        services_before_call();
        shared->result = invoke(method > 1 ? handle : 0, shared->scalars, args);
        services_after_call();
        if (method == 0 && !(handle = args[4]))
            shared->result = -1;
    }
    SYSTEM(EXIT_GROUP, 0, 0, 0);
}

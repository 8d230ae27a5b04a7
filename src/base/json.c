/* After json_trap_failures, Jansson's parser never sees an allocation fail: its allocator jumps out instead,
 * and what the parser had taken is freed from a list. Outside json_decode, the allocator is the earlier one.
 */
#include "base/json.h"

#include "base/memory.h"

#include <setjmp.h>
#include <stdlib.h>

typedef struct block_list {
    void **blocks;
    size_t count, capacity;
} block_list;

typedef struct decoding {
    block_list taken;
    block_list returned; /* freed only at the end, so that everything in `taken` is live until then */
    jmp_buf escape;
} decoding;

static _Thread_local decoding *current;
static json_malloc_t outer_malloc;
static json_free_t outer_free;

static void **next_entry(block_list *list) {
    if (!ARRAY_RESERVE(list->blocks, list->capacity, list->count + 1))
        longjmp(current->escape, 1);
    return &list->blocks[list->count++];
}

static void *take_block(size_t size) {
    if (!current)
        return outer_malloc(size);
    void **entry = next_entry(&current->taken);
    if (!(*entry = outer_malloc(size)))
        longjmp(current->escape, 1);
    return *entry;
}

static void return_block(void *block) {
    if (current)
        *next_entry(&current->returned) = block;
    else
        outer_free(block);
}

void json_trap_failures(void) {
    if (outer_malloc)
        return;
    json_get_alloc_funcs(&outer_malloc, &outer_free);
    json_set_alloc_funcs(take_block, return_block);
}

static bool parse(decoding *d, str text, size_t flags, json_t **value, json_error_t *problem) {
    if (setjmp(d->escape) != 0)
        return false;
    *value = json_loadb(text.ptr, text.len, flags, problem);
    return true;
}

wyrm_status json_decode(str text, size_t flags, json_t **value, json_error_t *problem, wyrm_error *err) {
    decoding d = {0};
    *value = NULL;
    current = &d;
    const bool finished = parse(&d, text, flags, value, problem);
    current = NULL;
    const block_list *spent = finished ? &d.returned : &d.taken;
    for (size_t i = 0; i < spent->count; i++)
        if (spent->blocks[i])
            outer_free(spent->blocks[i]);
    free((void *)d.taken.blocks);
    free((void *)d.returned.blocks);
    return finished ? WYRM_OK : FAIL_MEMORY(err);
}

static int append_bytes(const char *bytes, size_t size, void *out) {
    strbuf_append(out, bytes, size);
    return 0;
}

void json_encode_to(strbuf *out, const json_t *value, size_t flags) {
    if (!value || json_dump_callback(value, append_bytes, out, flags) != 0)
        out->failed = true;
}

char *json_encode(const json_t *value, size_t flags) {
    strbuf text = {0};
    json_encode_to(&text, value, flags);
    if (text.failed)
        strbuf_free(&text);
    return text.data;
}

json_t *json_clone(const json_t *object) {
    json_t *copy = json_object();
    if (json_object_update(copy, (json_t *)object) == 0)
        return copy;
    json_decref(copy);
    return NULL;
}

size_t json_most_values(str text) {
    size_t count = 1;
    for (size_t i = 0; i < text.len; i++)
        count += text.ptr[i] == ',' || text.ptr[i] == '[' || text.ptr[i] == '{';
    return count;
}

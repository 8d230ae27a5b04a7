/* What wyrm keeps between runs. The first part is a letter for the format and a byte that chooses the model;
 * each format's function describes the rest. Checksums are made right, so that damage gets past them. */
#include "cache/slot_file.h"
#include "cli/chat/conversation.h"
#include "cli/serve/preset.h"
#include "fuzz/support.h"
#include "host/speeds/records.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

enum { N_MODELS = 3, PAGES = 3, CONTEXT = PAGES * PAGE_TOKENS + 2 };

typedef struct rig {
    wyrm_model *model;
    wyrm_engine *engine;
    wyrm_cache *cache; /* stays open, to forge files with */
    char folder[PATH_BYTES];
} rig;

static rig rigs[N_MODELS];
static wyrm_chat *chat;
static wyrm_token prompt[CONTEXT];

static void start_rig(rig *r) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "ref";
    options.context = CONTEXT;
    MUST(wyrm_engine_open(r->model, &options, &r->engine, &fuzz_error));
    MUST(wyrm_cache_open(r->engine, NULL, &r->cache, &fuzz_error));
    MUST(identity_finish(&r->cache->identity, &fuzz_error));
    pthread_mutex_lock(&r->cache->lock);
    cache_attach(r->cache);
    pthread_mutex_unlock(&r->cache->lock);
    MUST(
        path_format(r->folder, &fuzz_error, "%s/%s", r->cache->disk.root, r->cache->holders[0].folder->name));
}

void fuzz_prepare(void) {
    for (int i = 0; i < N_MODELS; i++) {
        MUST(wyrm_model_open(fuzz_fixture("%d.gguf", i), &rigs[i].model, &fuzz_error));
        start_rig(&rigs[i]);
    }
    MUST(wyrm_chat_new(wyrm_model_vocab(rigs[0].model), NULL, &chat, &fuzz_error));
    for (int i = 0; i < CONTEXT; i++)
        prompt[i] = i % 7;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return fuzz_mutate_json(data, size, capacity, seed);
}

/* The engine goes on from whatever was restored, even a state so large that it overflows. */
static void go_on(rig *r, int rewind_to) {
    MUST(wyrm_sequence_rewind(r->engine, 0, MIN(rewind_to, CONTEXT - 1), &fuzz_error));
    MUST(wyrm_eval(r->engine, &(wyrm_input){0, prompt, 1, 1}, 1, 0, &fuzz_error));
    MUST(wyrm_sequence_rewind(r->engine, 0, 0, &fuzz_error));
}

static void spoil(const rig *r, const piece *p, off_t at, unsigned byte) {
    char name[NAME_BYTES], path[PATH_BYTES];
    MUST(path_format(path, &fuzz_error, "%s/%s", r->folder, piece_file_name(p, name)));
    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    REQUIRE(byte == UINT8_MAX ? ftruncate(fd, at) == 0 : pwrite(fd, &byte, 1, at) == 1);
    close(fd);
}

/* Eight bytes make a piece on the prompt's chain: its kind and page, its rows, a token to change and its new
 * value, the byte that fills its data, the page that it claims, and a byte of the file to spoil. */
static void forge_piece(const rig *r, const digest *keys, str *input) {
    uint8_t b[8];
    for (size_t i = 0; i < sizeof b; i++)
        b[i] = (uint8_t)fuzz_take_byte(input);
    const int page = b[0] / N_PIECE_KINDS % PAGES;
    piece p = {.folder = r->cache->holders[0].folder,
               .name = {.parent = keys[page],
                        .kind = b[0] % N_PIECE_KINDS,
                        .page = page ^ b[5],
                        .rows = PAGE_TOKENS - b[1] % PAGE_TOKENS}};
    memcpy(p.tokens, prompt + page * PAGE_TOKENS, sizeof p.tokens);
    p.tokens[b[2] % PAGE_TOKENS] += (int8_t)b[3] * 1000;
    p.name.key = piece_key(p.name.parent, p.tokens, p.name.rows);
    const size_t bytes = piece_bytes(r->cache, &p.name);
    p.data = malloc(bytes);
    REQUIRE(p.data);
    memset(p.data, b[4], bytes);
    MUST(disk_write(&r->cache->disk, &p, bytes, b[2] * SECOND_NS, &fuzz_error));
    if (b[6])
        spoil(r, &p, b[6] < 128 ? b[6] - 1 : (b[6] - 128) * 8, b[7]);
    free(p.data);
}

static void note_prompt(void *user, const wyrm_stored_prompt *stored) {
    (void)user;
    REQUIRE(stored->tokens > 0 && !strpbrk(stored->model, "\n\x1b"));
}

/* The length of a prompt, the number of pieces, those pieces, and then the folder's description. */
static void try_pieces(rig *r, str input) {
    const int count = (int)fuzz_take_byte(&input) % CONTEXT + 1;
    const unsigned n_pieces = fuzz_take_byte(&input) % 16 + 1;
    digest *keys = chain_keys(prompt, CONTEXT);
    for (unsigned i = 0; i < n_pieces; i++)
        forge_piece(r, keys, &input);
    free(keys);
    char path[PATH_BYTES];
    MUST(path_format(path, &fuzz_error, "%s/" ABOUT_FILE, r->folder));
    fuzz_write(path, input);
    MUST(wyrm_cache_list(note_prompt, NULL, &(uint64_t){0}, &fuzz_error));

    wyrm_cache *cache;
    wyrm_cache_options options = wyrm_cache_defaults();
    options.reuse = count % 2;
    int kept, held;
    MUST(wyrm_cache_open(r->engine, &options, &cache, &fuzz_error));
    MUST(identity_finish(&cache->identity, &fuzz_error));
    MUST(wyrm_cache_restore(cache, 0, prompt, count, &kept, &fuzz_error));
    const wyrm_token *tokens = wyrm_sequence_tokens(r->engine, 0, &held);
    REQUIRE(kept == held && kept < count &&
            (!kept || memcmp(tokens, prompt, (size_t)kept * sizeof *tokens) == 0));
    wyrm_tokens nearest = {0};
    MUST(cache_nearest(cache, 0, prompt, count, &nearest, &fuzz_error));
    wyrm_tokens_free(&nearest);
    wyrm_cache_close(cache);
    go_on(r, kept);
    fuzz_remove_tree(r->folder);
    MUST(journal_remove(&fuzz_error));
}

enum { SLOT_OWNER = 24, SLOT_HEADER = 40 };

/* How long a slot file that begins like this should be, without its checksum. */
static size_t slot_bytes(const wyrm_engine *e, str file) {
    uint32_t counts[2], point;
    memcpy(counts, file.ptr + 12, sizeof counts);
    const size_t points = SLOT_HEADER + (size_t)counts[0] * 4, data = points + (size_t)counts[1] * 4;
    if (data > file.len)
        return file.len;
    size_t bytes = data + portable_rows_bytes(e, POOL_FULL, (int)counts[0]);
    for (size_t at = points; at < data; at += 4) {
        memcpy(&point, file.ptr + at, sizeof point);
        const int length = (int)MIN(point, CONTEXT);
        bytes +=
            portable_rows_bytes(e, POOL_WINDOW, length - resume_point_at(e, length).first_page * PAGE_TOKENS);
        bytes += engine_state_bytes(e);
    }
    return bytes;
}

/* A byte for where to rewind to, and a slot file. Unless that byte is 0, the file is padded or cut to fit. */
static void try_slot(rig *r, str input) {
    static const char zeros[4096];
    const unsigned rewind_to = fuzz_take_byte(&input);
    const size_t size = rewind_to && input.len >= SLOT_HEADER ? slot_bytes(r->engine, input) : input.len;
    strbuf file = {0};
    strbuf_append(&file, input.ptr, MIN(input.len, size));
    while (file.len < size)
        strbuf_append(&file, zeros, MIN(sizeof zeros, size - file.len));
    if (file.len >= SLOT_HEADER && !file.data[SLOT_OWNER])
        memcpy(file.data + SLOT_OWNER, &r->cache->identity.value, sizeof(digest));
    strbuf_append(&file, &(uint64_t){XXH3_64bits(file.data, file.len)}, 8);
    fuzz_write(fuzz_scratch("slot"), strbuf_view(&file));
    strbuf_free(&file);
    mapping map = {0};
    if (fuzz_ok(slot_file_open(r->cache, tenant_digest(NULL), fuzz_scratch("slot"), CONTEXT, &map,
                               &fuzz_error)) &&
        fuzz_ok(slot_file_restore(r->cache, 0, &map, &fuzz_error)))
        go_on(r, (int)rewind_to);
    file_unmap(&map);
}

/* A saved chat. One that loads is fitted into a small context, and must survive being saved again. */
static void try_chat(str input) {
    conversation c = {.variables = json_object()}, again = {0};
    fuzz_write(fuzz_scratch("chat"), input);
    if (fuzz_ok(conversation_load(&c, fuzz_scratch("chat"), &fuzz_error))) {
        wyrm_prompt *rendered;
        conversation_prompt(&c, chat, 100, 8, &rendered, &fuzz_error);
        wyrm_prompt_free(rendered);
        MUST(conversation_save(&c, fuzz_scratch("chat"), NULL, &fuzz_error));
        MUST(conversation_load(&again, fuzz_scratch("chat"), &fuzz_error));
        REQUIRE(json_equal(c.messages, again.messages));
    }
    json_decref(again.stored);
    json_decref(c.stored);
    json_decref(c.request);
    json_decref(again.messages);
    json_decref(c.messages);
    json_decref(c.variables);
}

/* The server's settings file. */
static void try_preset(str input) {
    preset p = {0};
    fuzz_ok(preset_parse(&p, input, &fuzz_error));
    for (size_t i = 0; i < p.count; i++) {
        const preset_line *line = &p.lines[i];
        REQUIRE(!strpbrk(line->key, "= \n") && !(line->value && strchr(line->value, '\n')));
        REQUIRE(line->number > (i ? line[-1].number : 0));
    }
    preset_free(&p);
}

/* A tuning file. What is sound in it must survive being stored again. */
static void try_tuning(str input) {
    record_list list = {0}, again = {0};
    fuzz_ok(records_parse(input, &list, &fuzz_error));
    if (list.count) {
        MUST(records_store(list.records, (int)list.count, &fuzz_error));
        MUST(records_read(&again, &fuzz_error));
        fuzz_remove_tree(fuzz_scratch("tuning"));
    }
    for (size_t i = 0; i < list.count; i++)
        REQUIRE(records_find(&again, list.records[i].key));
    records_free(&list);
    records_free(&again);
}

void fuzz_one(str input) {
    str head = fuzz_take_part(&input);
    const unsigned format = fuzz_take_byte(&head);
    rig *r = &rigs[fuzz_take_byte(&head) % N_MODELS];
    if (format == 'p')
        try_pieces(r, input);
    else if (format == 's')
        try_slot(r, input);
    else if (format == 'c')
        try_chat(input);
    else if (format == 't')
        try_tuning(input);
    else if (format == 'i')
        try_preset(input);
}

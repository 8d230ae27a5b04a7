#include "search/compose.h"

#include "base/util.h"
#include "search/extract.h"

enum {
    REPLY_TOKENS = 1024,   /* are kept free, or a quarter of a small context */
    TEMPLATE_TOKENS = 96,  /* for its marks and its own system prompt, or an eighth */
    MOST_TOKEN_BYTES = 64, /* on average; a text with more for each token of room is not counted */
    PASSAGE_TOKENS = 250,  /* about */
};

static const char passages_lead[] = "Here are passages from my files.\n\n";
static const char question_lead[] = "Use the passages to answer. If they do not say, tell me so.\n\n";

typedef struct composer {
    const message_sources *from;
    str question;
    composed_message *out;
    size_t room; /* tokens that are left */
    bool has_passages;
    strbuf block;
    file_list too_long;
} composer;

wyrm_status count_tokens(const wyrm_vocab *vocab, str text, size_t *count, wyrm_error *err) {
    wyrm_tokens tokens = {0};
    const wyrm_status status = wyrm_tokenize(vocab, text.ptr, text.len, 0, &tokens, err);
    *count = tokens.count;
    wyrm_tokens_free(&tokens);
    return status;
}

void source_write(strbuf *out, const json_t *source) {
    const int page = (int)json_integer_value(json_member(source, "page"));
    const int first = (int)json_integer_value(json_member(source, "first_line"));
    const int last = (int)json_integer_value(json_member(source, "last_line"));
    const size_t start = out->len;
    strbuf_puts(out, json_member_str(source, "name").ptr);
    if (!out->failed) { /* a file's name may hold line ends */
        mask_controls(out->data + start);
        strbuf_truncate(out, start + strlen(out->data + start));
    }
    if (page)
        strbuf_printf(out, ", page %d", page);
    else if (last > first)
        strbuf_printf(out, ", lines %d-%d", first, last);
    else if (first)
        strbuf_printf(out, ", line %d", first);
}

/* Counts exactly, unless the text is surely too long for the room that is left. */
static wyrm_status measure(const composer *c, str text, size_t *count, wyrm_error *err) {
    *count = text.len / MOST_TOKEN_BYTES;
    return *count > c->room ? WYRM_OK : count_tokens(c->from->vocab, text, count, err);
}

static wyrm_status write_block(composer *c, const json_t *source, str text, size_t *n_tokens,
                               wyrm_error *err) {
    strbuf *b = &c->block;
    strbuf_truncate(b, 0);
    strbuf_puts(b, "[");
    source_write(b, source);
    strbuf_puts(b, "]\n");
    while (text.len && (text.ptr[text.len - 1] == '\n' || text.ptr[text.len - 1] == '\f'))
        text.len--;
    strbuf_append(b, text.ptr, text.len);
    strbuf_puts(b, "\n\n");
    if (b->failed)
        return FAIL_MEMORY(err);
    for (char *at = b->data; (at = memchr(at, '\f', b->len - (size_t)(at - b->data)));)
        *at = '\n';
    return measure(c, strbuf_view(b), n_tokens, err);
}

static bool block_is_seen(const composer *c) {
    const str seen = c->from->seen;
    const bool is_seen = seen.len && memmem(seen.ptr, seen.len, c->block.data, c->block.len);
    c->out->relies_on_seen |= is_seen;
    return is_seen;
}

static wyrm_status write_file(composer *c, size_t index, size_t *n_tokens, wyrm_error *err) {
    const json_t *file = json_array_get(c->from->files, index);
    json_t *source = json_pack("{s:O}", "name", json_member(file, "name"));
    const wyrm_status status =
        source ? write_block(c, source, json_member_str(file, "text"), n_tokens, err) : FAIL_MEMORY(err);
    json_decref(source);
    return status;
}

/* The latest files have the first claim. One that is in the context already counts too, since it takes room
 * there. */
static wyrm_status add_files(composer *c, wyrm_error *err) {
    const size_t count = json_array_size(c->from->files);
    size_t sizes[MAX_ATTACHED_FILES], total = 0;
    bool is_whole[MAX_ATTACHED_FILES];
    for (size_t i = 0; i < count; i++) {
        TRY(write_file(c, i, &sizes[i], err));
        total += sizes[i];
    }
    const size_t for_passages = MIN(c->room / 2, (size_t)c->from->n_passages * PASSAGE_TOKENS);
    const size_t kept = total > c->room || c->from->folder ? for_passages : 0;
    for (size_t i = count; i-- > 0;) {
        is_whole[i] = sizes[i] + kept <= c->room;
        c->room -= is_whole[i] ? sizes[i] : 0;
    }
    for (size_t i = 0; i < count; i++) {
        const json_t *file = json_array_get(c->from->files, i);
        const listed_file listed = {json_member_str(file, "name").ptr, .text = json_member_str(file, "text")};
        TRY(is_whole[i] ? write_file(c, i, &sizes[i], err) : file_list_add(&c->too_long, listed, err));
        if (is_whole[i] && !block_is_seen(c))
            strbuf_append(&c->out->content, c->block.data, c->block.len);
    }
    return WYRM_OK;
}

static json_t *count_or_null(int count) {
    return count ? json_integer(count) : json_null();
}

/* The best passage may take all of `share`, and together they take at most a third of the context, so that
 * the next turn fits too. */
static wyrm_status add_passages(composer *c, const hit_list *hits, size_t share, wyrm_error *err) {
    const size_t usual = MIN(share, (size_t)c->from->context / 3);
    size_t used = 0;
    for (size_t i = 0; i < MIN(hits->count, (size_t)c->from->n_passages); i++) {
        const hit *h = &hits->items[i];
        json_t *source = json_pack("{s:o, s:o, s:o, s:o}", "name", json_text(h->name), "page",
                                   count_or_null(h->at.page), "first_line", count_or_null(h->at.first_line),
                                   "last_line", count_or_null(h->at.last_line));
        json_push(&c->out->sources, source);
        size_t size;
        TRY(c->out->sources ? write_block(c, source, h->text, &size, err) : FAIL_MEMORY(err));
        if (used + size > (used ? usual : share)) {
            json_array_remove(c->out->sources, json_array_size(c->out->sources) - 1);
            continue;
        }
        used += size;
        if (block_is_seen(c))
            continue;
        strbuf_puts(&c->out->content, c->has_passages ? "" : passages_lead);
        strbuf_append(&c->out->content, c->block.data, c->block.len);
        c->has_passages = true;
    }
    c->room -= used;
    if (hits->count && !used)
        return FAIL(
            err, WYRM_ERR_CONTEXT,
            "a context of %d tokens has no room for a passage beside this message; shorten it, or raise -c",
            c->from->context);
    return WYRM_OK;
}

static wyrm_status search_files(composer *c, hit_list *hits, wyrm_error *err) {
    const message_sources *from = c->from;
    const size_t count = c->too_long.count;
    strbuf *note = &c->out->note;
    for (size_t i = 0; i < count; i++)
        strbuf_printf(note, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " and ", c->too_long.files[i].name);
    strbuf_printf(
        note, " %s not fit the context of %d tokens, so %s searched, and the model read only some passages.",
        count == 1 ? "does" : "do", from->context, count == 1 ? "it was" : "they were");
    TRY(texts_search(from->cache, from->searcher, &c->too_long, c->question, hits, err));
    return add_passages(c, hits, from->folder ? c->room / 2 : c->room, err);
}

wyrm_status attached_files_check(const json_t *files, wyrm_error *err) {
    size_t bytes = 0;
    if (json_array_size(files) > MAX_ATTACHED_FILES)
        return FAIL(err, WYRM_ERR_FORMAT, "at most %d files can be attached; begin another chat",
                    MAX_ATTACHED_FILES);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_member_str(json_array_get(files, i), "name").ptr;
        bytes += json_member_str(json_array_get(files, i), "text").len;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(name, json_member_str(json_array_get(files, earlier), "name").ptr) == 0)
                return FAIL(err, WYRM_ERR_FORMAT, "two attached files are named '%s'; rename one", name);
    }
    return bytes <= MAX_TEXT_BYTES
               ? WYRM_OK
               : FAIL(err, WYRM_ERR_FORMAT, "attached files have over %d MiB of text; attach less",
                      MAX_TEXT_BYTES >> 20);
}

static wyrm_status find_room(composer *c, wyrm_error *err) {
    const size_t context = (size_t)c->from->context;
    const str fixed[] = {c->from->system, c->question, str_of(passages_lead), str_of(question_lead)};
    c->room = context - MIN(context / 4, REPLY_TOKENS) - MIN(context / 8, TEMPLATE_TOKENS);
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        size_t size;
        TRY(measure(c, fixed[i], &size, err));
        c->room -= MIN(size, c->room);
    }
    return WYRM_OK;
}

static wyrm_status compose(composer *c, hit_list *hits, wyrm_error *err) {
    const message_sources *from = c->from;
    composed_message *out = c->out;
    TRY(attached_files_check(from->files, err));
    TRY(find_room(c, err));
    TRY(add_files(c, err));
    if (c->too_long.count)
        TRY(search_files(c, hits, err));
    if (from->folder) {
        TRY(folder_index_search(from->folder, from->searcher, c->question, hits, err));
        TRY(add_passages(c, hits, c->room, err));
    }
    strbuf_puts(&out->content, c->has_passages ? question_lead : "");
    strbuf_append(&out->content, c->question.ptr, c->question.len);
    return out->content.failed || out->note.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status message_compose(const message_sources *from, str question, composed_message *message,
                            wyrm_error *err) {
    composed_message_free(message);
    if (!(message->sources = json_array()))
        return FAIL_MEMORY(err);
    composer c = {.from = from, .question = question, .out = message};
    hit_list hits = {0};
    const wyrm_status status = compose(&c, &hits, err);
    arena_free(&hits.memory);
    file_list_free(&c.too_long);
    strbuf_free(&c.block);
    return status;
}

void composed_message_free(composed_message *message) {
    strbuf_free(&message->content);
    strbuf_free(&message->note);
    json_decref(message->sources);
    *message = (composed_message){0};
}

#include "search/cut.h"

#include "base/utf8.h"
#include "base/util.h"

#include <strings.h>

/* A vector of a longer passage blurs, and a prompt has room for fewer of them. */
enum { PASSAGE_BYTES = 900, HEADING_BYTES = 120 };

typedef enum boundary { NOWHERE, CHARACTER, WORD, LINE, SENTENCE, PARAGRAPH, SECTION } boundary;

typedef struct cutter {
    str rest;
    bool is_markdown, is_paged, in_fence;
    bool begins_line; /* the rest does */
    int line, page;
    str heading;
} cutter;

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool has_at(str text, size_t at, const char *word) {
    return at <= text.len && str_is((str){text.ptr + at, MIN(strlen(word), text.len - at)}, word);
}

/* The words of the heading that begins at `at`; empty if none does. */
static str heading_at(str text, size_t at) {
    size_t start = at;
    while (start < text.len && start < at + 6 && text.ptr[start] == '#')
        start++;
    if (start == at || !has_at(text, start, " "))
        return str_of("");
    const str line = {text.ptr + start, character_start(text, MIN(text.len, start + HEADING_BYTES)) - start};
    const char *end = memchr(line.ptr, '\n', line.len);
    return str_trim((str){line.ptr, end ? (size_t)(end - line.ptr) : line.len});
}

/* Before the byte at `at`, which is neither the first nor past the last. */
static boundary boundary_at(const cutter *c, size_t at) {
    const str text = c->rest;
    const char last = text.ptr[at - 1], before = (char)(at > 1 ? text.ptr[at - 2] : ' ');
    if (last == '\n' && before == '\n')
        return c->is_markdown && heading_at(text, at).len ? SECTION : PARAGRAPH;
    if ((is_space(last) && strchr(".!?", before)) || (at >= 3 && has_at(text, at - 3, "\xE3\x80\x82")))
        return SENTENCE; /* the second is the ideographic full stop */
    return last == '\n'                      ? LINE
           : is_space(last)                  ? WORD
           : character_start(text, at) == at ? CHARACTER
                                             : NOWHERE;
}

/* At most `most` bytes, but at least a character. No passage is cut to under a third of that. */
static size_t best_length(const cutter *c, size_t most) {
    const char *page_end = c->is_paged ? memchr(c->rest.ptr, '\f', MIN(most + 1, c->rest.len)) : NULL;
    if (page_end || c->rest.len <= most)
        return page_end ? (size_t)(page_end - c->rest.ptr) : c->rest.len;
    size_t length = utf8_next(c->rest.ptr, c->rest.len, &(uint32_t){0});
    boundary best = NOWHERE;
    for (size_t at = most; at > most / 3; at--) {
        const boundary here = boundary_at(c, at);
        if (here > best) {
            best = here;
            length = at;
        }
    }
    return length;
}

static void advance(cutter *c, size_t bytes) {
    for (size_t at = 0; at < bytes; at++) {
        if (c->is_markdown && c->begins_line) {
            c->in_fence ^= has_at(c->rest, at, "```");
            const str heading = heading_at(c->rest, at);
            c->heading = heading.len && !c->in_fence ? heading : c->heading;
        }
        c->begins_line = c->rest.ptr[at] == '\n';
        c->line += c->begins_line;
        c->page += c->rest.ptr[at] == '\f';
    }
    c->rest = (str){c->rest.ptr + bytes, c->rest.len - bytes};
}

/* A line of code keeps its indentation. */
static void skip_blank(cutter *c) {
    size_t at = 0, line_start = 0;
    for (; at < c->rest.len && is_space(c->rest.ptr[at]); at++)
        if (c->rest.ptr[at] != ' ' && c->rest.ptr[at] != '\t')
            line_start = at + 1;
    advance(c, at == c->rest.len || at - line_start > HEADING_BYTES ? at : line_start);
}

static wyrm_status next_length(const cutter *c, text_measure *measure, void *user, size_t *length,
                               wyrm_error *err) {
    for (size_t most = PASSAGE_BYTES, fits;; most = fits) {
        *length = best_length(c, most);
        TRY(measure(user, (str){c->rest.ptr, *length}, &fits, err));
        if (fits >= *length || *length <= UTF8_MAX_BYTES)
            return WYRM_OK;
    }
}

wyrm_status cut_passages(const char *name, str text, text_measure *measure, passage_taker *take, void *user,
                         wyrm_error *err) {
    const char *suffix = strrchr(name, '.');
    cutter c = {.rest = text,
                .is_markdown =
                    suffix && (strcasecmp(suffix, ".md") == 0 || strcasecmp(suffix, ".markdown") == 0),
                .is_paged = text.len && text.ptr[text.len - 1] == '\f',
                .begins_line = true,
                .line = 1,
                .page = 1,
                .heading = str_of("")};
    for (skip_blank(&c); c.rest.len; skip_blank(&c)) {
        size_t length;
        TRY(next_length(&c, measure, user, &length, err));
        passage p = {{c.rest.ptr, length}, heading_at(c.rest, 0).len ? str_of("") : c.heading, {0}};
        while (p.text.len && is_space(p.text.ptr[p.text.len - 1]))
            p.text.len--;
        const int first_line = c.line;
        advance(&c, p.text.len);
        p.at = c.is_paged ? (location){.page = c.page} : (location){0, first_line, c.line};
        advance(&c, length - p.text.len);
        if (p.text.len)
            TRY(take(user, &p, err));
    }
    return WYRM_OK;
}

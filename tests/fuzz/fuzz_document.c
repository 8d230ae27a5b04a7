/* A byte chooses how much of a passage fits, and the rest is a Markdown file in any encoding. Its passages
 * must be whole characters, in order, on the lines that they claim, and leave out only white space. */
#include "base/utf8.h"
#include "fuzz/support.h"
#include "search/cut.h"
#include "search/extract.h"

typedef struct reader {
    size_t most;
    const char *at;
    int line, page;
} reader;

void fuzz_prepare(void) {
}

static wyrm_status measure(void *user, str text, size_t *fits, wyrm_error *err) {
    (void)err;
    *fits = MIN(text.len, ((const reader *)user)->most);
    return WYRM_OK;
}

static void pass(reader *r, const char *end, bool is_left_out) {
    REQUIRE(r->at <= end);
    for (; r->at < end; r->at++) {
        REQUIRE(!is_left_out || strchr(" \t\n\v\f", *r->at));
        r->line += *r->at == '\n';
        r->page += *r->at == '\f';
    }
}

static wyrm_status check(void *user, const passage *p, wyrm_error *err) {
    (void)err;
    reader *r = user;
    REQUIRE(p->text.len > 0 && p->text.len <= MAX(r->most, UTF8_MAX_BYTES));
    REQUIRE(utf8_valid_prefix(p->text.ptr, p->text.len) == p->text.len);
    REQUIRE(utf8_valid_prefix(p->heading.ptr, p->heading.len) == p->heading.len);
    pass(r, p->text.ptr, true);
    REQUIRE(p->at.page ? p->at.page == r->page : p->at.first_line == r->line);
    pass(r, p->text.ptr + p->text.len, false);
    REQUIRE(p->at.page ? p->at.page == r->page : p->at.last_line == r->line);
    return WYRM_OK;
}

void fuzz_one(str input) {
    reader r = {.most = (size_t)fuzz_take_byte(&input) * 4, .line = 1, .page = 1};
    char *file = fuzz_copy(input, false);
    strbuf decoded = {0};
    const bool is_pdf = memmem(file, input.len, "%PDF-", 5); /* which would only try pdftotext */
    if (!is_pdf && fuzz_ok(attachment_text("a.md", (str){file, input.len}, NULL, &decoded, &fuzz_error))) {
        char *text = fuzz_copy(strbuf_view(&decoded), false);
        r.at = text;
        MUST(cut_passages("a.md", (str){text, decoded.len}, measure, check, &r, &fuzz_error));
        pass(&r, text + decoded.len, true);
        free(text);
    }
    strbuf_free(&decoded);
    free(file);
}

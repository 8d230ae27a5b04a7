/* A byte chooses the width and the colour, another the size of the pieces, and the rest is a reply. */
#include "base/utf8.h"
#include "cli/markdown/markdown.h"
#include "fuzz/support.h"

void fuzz_prepare(void) {
}

static strbuf render(str text, unsigned screen, size_t piece) {
    strbuf shown = {0};
    markdown m = {.out = {.text = &shown, .width = 1 + (int)(screen / 2), .colour = screen & 1}};
    for (size_t at = 0; at < text.len; at += piece)
        markdown_write(&m, (str){text.ptr + at, MIN(piece, text.len - at)});
    MUST(markdown_finish(&m, &fuzz_error));
    REQUIRE(m.out.shown_style == 0);
    return shown;
}

/* Fails unless the text is UTF-8 whose only escapes are styles. Counts the letters that no mark has. */
static size_t check_harmless(str text) {
    size_t letters = 0;
    REQUIRE(utf8_valid_prefix(text.ptr, text.len) == text.len);
    for (size_t at = 0, size; at < text.len; at += size) {
        bool is_control;
        size = utf8_next_control(text.ptr + at, text.len - at, &is_control);
        letters += text.ptr[at] == 'e';
        if (text.ptr[at] == '\033' && text.ptr[at + 1] == '[')
            REQUIRE(text.ptr[at + 2 + strspn(text.ptr + at + 2, "0123456789")] == 'm');
        else
            REQUIRE(!is_control || text.ptr[at] == '\n' || text.ptr[at] == '\t');
    }
    return letters;
}

void fuzz_one(str input) {
    const unsigned screen = fuzz_take_byte(&input), piece = 1 + fuzz_take_byte(&input) % 16;
    strbuf whole = render(input, screen, input.len), cut = render(input, screen, piece);
    REQUIRE(str_equal(strbuf_view(&whole), strbuf_view(&cut)));
    size_t letters = 0;
    for (size_t i = 0; i < input.len; i++)
        letters += input.ptr[i] == 'e';
    /* A link whose label is its address is shown once. */
    REQUIRE(check_harmless(strbuf_view(&whole)) >= letters || memmem(input.ptr, input.len, "](", 2));
    strbuf_free(&whole);
    strbuf_free(&cut);
}

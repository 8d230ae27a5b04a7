#include "cli/wrap.h"

#include "base/utf8.h"
#include "base/util.h"

#include <utf8proc.h>

enum { EMOJI_SELECTOR = 0xFE0F, TAB_CELLS = 8 };

/* Terminals differ over emoji of several characters. This is the most that any gives them. */
static int cells_of(uint32_t code) {
    return code == EMOJI_SELECTOR ? 1 : utf8proc_charwidth((utf8proc_int32_t)code);
}

int text_cells(str text) {
    int cells = 0;
    bool in_escape = false;
    for (size_t at = 0; at < text.len;) {
        uint32_t code;
        at += utf8_next(text.ptr + at, text.len - at, &code);
        cells += in_escape ? 0 : cells_of(code);
        in_escape = in_escape ? code != 'm' : code == '\033';
    }
    return cells;
}

static void emit(const wrap *w, str bytes) {
    if (w->text)
        strbuf_append(w->text, bytes.ptr, bytes.len);
    else
        fwrite(bytes.ptr, 1, bytes.len, w->file);
}

static void set_style(wrap *w, unsigned style) {
    static const char *const escapes[] = {"\033[1m", "\033[2m",  "\033[3m", "\033[4m",
                                          "\033[9m", "\033[36m", "\033[33m"};
    if (!w->colour)
        return;
    if (w->shown_style & ~style) {
        emit(w, str_of("\033[0m"));
        w->shown_style = 0;
    }
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        if (style & ~w->shown_style & 1U << i)
            emit(w, str_of(escapes[i]));
    w->shown_style = style;
}

static void put(wrap *w, uint32_t code, unsigned style, int cells) {
    char bytes[UTF8_MAX_BYTES];
    set_style(w, style);
    emit(w, (str){bytes, utf8_encode(code, bytes)});
    /* Past the edge, the terminal has begun a line by itself. */
    w->column = w->column + cells > w->width && !w->cuts_words ? cells : w->column + cells;
    w->widest_line = MAX(w->widest_line, w->column);
}

static void begin_line(wrap *w, str margin) {
    set_style(w, 0);
    emit(w, str_of("\n"));
    set_style(w, margin.len > strspn(margin.ptr, " ") ? STYLE_DIM : 0);
    emit(w, margin);
    set_style(w, 0);
    w->column = text_cells(margin);
    w->spaces = 0;
}

static void break_line(wrap *w) {
    begin_line(w, str_of(w->margin));
}

static int cluster_cells(const wrap *w, int first) {
    int cells = w->word[first].cells;
    for (int i = first + 1; i < w->word_len && w->word[i].joined; i++)
        cells += w->word[i].cells;
    return cells;
}

static void put_word(wrap *w) {
    if (!w->word_len)
        return;
    const int margin = text_cells(str_of(w->margin));
    const bool too_long = w->run_cells > w->width && !w->cuts_words, begun = w->run_cells > w->word_cells;
    if (!begun && w->column + w->spaces + (too_long ? 1 : w->word_cells) > w->width) {
        if (!too_long && !w->cuts_words && w->column && margin + w->word_cells > w->width)
            begin_line(w, str_of("")); /* where it fits only without the margin */
        else if (w->column > margin)
            break_line(w);
        w->spaces = 0;
    }
    for (; w->spaces; w->spaces--)
        put(w, ' ', w->shown_style & w->word[0].style, 1);
    for (int i = 0; i < w->word_len; i++) {
        if (w->cuts_words && !w->word[i].joined && w->column > margin &&
            w->column + cluster_cells(w, i) > w->width)
            break_line(w);
        put(w, w->word[i].code, w->word[i].style, w->word[i].cells);
    }
    w->widest_word = MAX(w->widest_word, w->run_cells);
    w->word_len = w->word_cells = 0;
}

static void end_word(wrap *w) {
    put_word(w);
    w->run_cells = 0;
}

/* Chinese and Japanese have no spaces, and emoji need none. Korean has them. */
static bool stands_alone(uint32_t code) {
    const bool hangul = (code >= 0xAC00 && code <= 0xD7A3) || (code >= 0x1100 && code <= 0x11FF);
    return cells_of(code) == 2 && !hangul;
}

/* Punctuation stays with the character that it follows or opens. */
static bool may_break(uint32_t before, uint32_t after) {
    if (!stands_alone(before) && !stands_alone(after))
        return false;
    const utf8proc_category_t left = utf8proc_category((utf8proc_int32_t)before),
                              right = utf8proc_category((utf8proc_int32_t)after);
    return left != UTF8PROC_CATEGORY_PS && left != UTF8PROC_CATEGORY_PI && right != UTF8PROC_CATEGORY_PE &&
           right != UTF8PROC_CATEGORY_PF && right != UTF8PROC_CATEGORY_PO && right != UTF8PROC_CATEGORY_LM;
}

static void add_to_word(wrap *w, uint32_t code, unsigned style) {
    if (!w->run_cells && !w->word_len)
        w->cluster_state = 0;
    const bool follows = w->run_cells || w->word_len;
    const bool joined = follows && !utf8proc_grapheme_break_stateful(
                                       (utf8proc_int32_t)w->last, (utf8proc_int32_t)code, &w->cluster_state);
    if (follows && !joined && may_break(w->last, code))
        end_word(w);
    else if (w->word_len == WRAP_WORD_CHARACTERS || (!joined && w->run_cells > w->width))
        put_word(w);
    const int cells = cells_of(code);
    w->word[w->word_len++] = (struct wrap_character){code, (uint8_t)style, (uint8_t)cells, joined};
    w->word_cells += cells;
    w->run_cells += cells;
    w->last = code;
}

static size_t next_harmless(str text, size_t at, uint32_t *code) {
    bool is_control;
    utf8_next_control(text.ptr + at, text.len - at, &is_control);
    const size_t size = utf8_next(text.ptr + at, text.len - at, code);
    if (is_control && *code != '\n' && *code != '\t')
        *code = '?';
    return size;
}

void wrap_write(wrap *w, unsigned style, str text) {
    for (size_t at = 0; at < text.len;) {
        uint32_t code;
        at += next_harmless(text, at, &code);
        if (code != ' ' && code != '\t' && code != '\n') {
            add_to_word(w, code, style);
            continue;
        }
        end_word(w);
        if (code == '\n')
            break_line(w);
        else
            w->spaces = MIN(w->spaces + 1, w->width);
    }
}

void wrap_verbatim(wrap *w, unsigned style, str text) {
    end_word(w);
    for (size_t at = 0; at < text.len;) {
        uint32_t code;
        at += next_harmless(text, at, &code);
        if (code == '\n')
            break_line(w);
        else
            put(w, code, style, code == '\t' ? TAB_CELLS - w->column % TAB_CELLS : cells_of(code));
    }
}

void wrap_flush(wrap *w) {
    end_word(w);
    set_style(w, 0);
}

void wrap_end_line(wrap *w) {
    end_word(w);
    w->margin[0] = '\0';
    break_line(w);
}

void wrap_indent(wrap *w, int cells) {
    const size_t len = strlen(w->margin);
    const int room = w->width / 2 - text_cells(str_of(w->margin));
    snprintf(w->margin + len, sizeof w->margin - len, "%*s", MAX(MIN(cells, room), 0), "");
}

void wrap_pad(wrap *w, int column) {
    wrap_flush(w);
    for (; w->column < column; w->column++)
        emit(w, str_of(" "));
}

void wrap_copy(wrap *w, str laid_out) {
    wrap_flush(w);
    emit(w, laid_out);
    w->column += text_cells(laid_out);
}

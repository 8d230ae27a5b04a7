/* The blocks. Text is taken a byte at a time, and a line is held only until its kind is certain. */
#include "cli/markdown/markdown.h"

#include "base/utf8.h"
#include "base/util.h"
#include "cli/markdown/spans.h"

enum { CODE_INDENT = 4, MOST_QUOTES = 8, WIDEST_RULE = 72, LONGEST_HELD_LINE = 4096 };

/* What stands before a line's own marks. */
typedef struct lead {
    size_t indent; /* after the last quote mark, if there is one */
    int quotes;
    str rest; /* terminated */
} lead;

static str after(str text, size_t count) {
    return (str){text.ptr + count, text.len - count};
}

static lead read_lead(str line, int most_quotes, size_t most_indent) {
    lead l = {.rest = line};
    for (size_t gap; l.quotes < most_quotes && l.rest.ptr[gap = strspn(l.rest.ptr, " ")] == '>'; l.quotes++)
        l.rest = after(l.rest, gap + 1 + (l.rest.ptr[gap + 1] == ' '));
    for (; l.indent < most_indent && (*l.rest.ptr == ' ' || *l.rest.ptr == '\t'); l.rest = after(l.rest, 1))
        l.indent += *l.rest.ptr == '\t' ? CODE_INDENT : 1;
    return l;
}

static bool has_only(str text, const char *set) {
    return strspn(text.ptr, set) == text.len;
}

static void write_margin(markdown *m, lead l) {
    wrap *w = &m->out;
    for (int i = 0, len = 0; i < l.quotes && 2 * i < w->width / 2; i++)
        len += snprintf(w->margin + len, sizeof w->margin - (size_t)len, "│ ");
    wrap_indent(w, (int)l.indent);
    wrap_verbatim(w, l.quotes ? STYLE_DIM : 0, str_of(w->margin));
}

static void write_rule(markdown *m, str label) {
    wrap *w = &m->out;
    if (label.len) {
        wrap_verbatim(w, STYLE_DIM, str_of("── "));
        wrap_verbatim(w, STYLE_DIM, label);
        wrap_verbatim(w, STYLE_DIM, str_of(" "));
    }
    for (int n = MIN(w->width, WIDEST_RULE) - w->column; n > 0; n--)
        wrap_verbatim(w, STYLE_DIM, str_of("─"));
}

/* From here on, `rest` of the held line is shown as it comes. */
static void begin_text(markdown *m, bool is_code, unsigned style, str rest) {
    m->line = is_code ? LINE_CODE : LINE_PROSE;
    m->line_style = m->style | style;
    m->before = ' ';
    if (rest.len)
        memmove(m->held.data, rest.ptr, rest.len);
    strbuf_truncate(&m->held, rest.len);
}

static void write_fence(markdown *m, str fence) {
    if (m->out.colour)
        write_rule(m, str_trim(after(fence, run_length(fence, 0))));
    begin_text(m, true, 0, m->out.colour ? str_of("") : fence);
}

/* Code is given no margin, so that it can be copied. */
static void begin_fenced_line(markdown *m, bool whole) {
    const lead code = read_lead(strbuf_view(&m->held), m->fence.quotes, m->fence.indent);
    const lead inner = read_lead(code.rest, 0, CODE_INDENT - 1);
    const size_t marks = *inner.rest.ptr == m->fence.mark ? run_length(inner.rest, 0) : 0;
    const bool may_close = has_only(after(inner.rest, marks), " \t");
    if (may_close && !whole)
        return;
    if (may_close && marks >= m->fence.length) {
        m->fence.mark = 0;
        write_fence(m, inner.rest);
    } else {
        begin_text(m, true, STYLE_CODE, code.rest);
    }
}

static bool opens_fence(str text) {
    const size_t marks = run_length(text, 0);
    return marks >= 3 && (*text.ptr == '~' || (*text.ptr == '`' && !strchr(text.ptr + marks, '`')));
}

static bool is_rule(str text) {
    size_t marks = 0;
    for (size_t i = 0; i < text.len; i++)
        marks += text.ptr[i] != ' ';
    return marks >= 3 && (has_only(text, "- ") || has_only(text, "* ") || has_only(text, "_ "));
}

/* The length of "- " or "12. ", or 0. */
static size_t item_mark_length(str text) {
    const size_t digits = strspn(text.ptr, "0123456789");
    const bool is_marked = text.ptr[digits] && digits <= 9 && strchr(digits ? ".)" : "-*+", text.ptr[digits]);
    return is_marked && text.ptr[digits + 1] == ' ' ? digits + 2 : 0;
}

static void begin_item(markdown *m, str text, size_t mark) {
    wrap_verbatim(&m->out, m->style, mark == 2 ? str_of("• ") : (str){text.ptr, mark});
    wrap_indent(&m->out, (int)mark);
    begin_text(m, false, 0, after(text, mark + strspn(text.ptr + mark, " ")));
}

static void begin_block(markdown *m, lead l) {
    const str text = l.rest, line = strbuf_view(&m->held);
    const size_t hashes = strspn(text.ptr, "#"), item = is_rule(text) ? 0 : item_mark_length(text);
    if (opens_fence(text)) {
        m->fence.mark = *text.ptr;
        m->fence.length = run_length(text, 0);
        m->fence.indent = l.indent;
        m->fence.quotes = l.quotes;
        write_fence(m, text);
        return;
    }
    if (!m->in_list && !item && text.len && read_lead(line, 0, CODE_INDENT).indent >= CODE_INDENT) {
        begin_text(m, true, STYLE_CODE, line);
        return;
    }
    m->in_list = item || (m->in_list && (l.indent || !text.len));
    write_margin(m, (lead){.indent = text.len ? l.indent : 0, .quotes = l.quotes});
    if (is_rule(text)) {
        write_rule(m, str_of(""));
        begin_text(m, false, 0, str_of(""));
    } else if (item) {
        begin_item(m, text, item);
    } else if (hashes >= 1 && hashes <= 6 && text.ptr[hashes] == ' ' && m->out.colour) {
        begin_text(m, false, STYLE_BOLD | (hashes <= 2 ? STYLE_UNDERLINE : 0), after(text, hashes + 1));
    } else {
        begin_text(m, false, 0, text);
    }
}

/* What looked like a table's heading was an ordinary line. */
static void release_heading(markdown *m) {
    if (!m->heading.len)
        return;
    spans_write(&m->out, m->style, ' ', strbuf_view(&m->heading), true);
    wrap_end_line(&m->out);
    strbuf_truncate(&m->heading, 0);
}

static void take_row(markdown *m, str row) {
    if (m->table.n_columns) {
        markdown_table_add(&m->table, &m->out, row);
    } else if (m->heading.len &&
               markdown_table_open(&m->table, &m->out, m->style, strbuf_view(&m->heading), row)) {
        strbuf_truncate(&m->heading, 0);
    } else {
        release_heading(m);
        strbuf_append(&m->heading, row.ptr, row.len);
    }
    strbuf_truncate(&m->held, 0);
}

static bool is_undecided(str text) {
    const size_t digits = strspn(text.ptr, "0123456789");
    return has_only(text, "-*+_#`~ ") || (digits && has_only(after(text, digits), ".) ")) ||
           opens_fence(text);
}

static void begin_line(markdown *m, bool ended) {
    const bool whole = ended || m->held.len >= LONGEST_HELD_LINE;
    if (m->fence.mark) {
        begin_fenced_line(m, whole);
        return;
    }
    const lead l = read_lead(strbuf_view(&m->held), MOST_QUOTES, LONGEST_HELD_LINE);
    const bool is_row = *l.rest.ptr == '|' && !l.quotes && (m->in_list || l.indent < CODE_INDENT);
    if (is_row && ended) {
        take_row(m, l.rest);
    } else if (whole || !(is_row || is_undecided(l.rest))) {
        release_heading(m);
        markdown_table_close(&m->table, &m->out);
        begin_block(m, l);
    }
}

static void advance(markdown *m, bool ended) {
    if (m->line == LINE_UNKNOWN)
        begin_line(m, ended);
    if (m->line == LINE_UNKNOWN)
        return;
    const str text = strbuf_view(&m->held);
    size_t shown = text.len - (ended ? 0 : utf8_unfinished_tail(text.ptr, text.len));
    if (m->line == LINE_CODE)
        wrap_verbatim(&m->out, m->line_style, (str){text.ptr, shown});
    else
        shown = spans_write(&m->out, m->line_style, m->before, text, ended);
    if (shown) {
        m->before = text.ptr[shown - 1];
        memmove(m->held.data, text.ptr + shown, text.len - shown);
        strbuf_truncate(&m->held, text.len - shown);
    }
    if (ended) {
        wrap_end_line(&m->out);
        m->line = LINE_UNKNOWN;
    }
}

void markdown_write(markdown *m, str text) {
    for (size_t i = 0; i < text.len && !m->held.failed; i++) {
        const char c = text.ptr[i];
        if (c != '\n' && c != '\r')
            strbuf_putc(&m->held, c ? c : (char)'?');
        advance(m, c == '\n');
    }
}

wyrm_status markdown_finish(markdown *m, wyrm_error *err) {
    if (m->held.len || m->line != LINE_UNKNOWN)
        advance(m, true);
    release_heading(m);
    markdown_table_close(&m->table, &m->out);
    const bool failed = m->held.failed || m->heading.failed || m->table.failed;
    strbuf_free(&m->held);
    strbuf_free(&m->heading);
    *m = (markdown){.out = m->out, .style = m->style};
    return failed ? FAIL_MEMORY(err) : WYRM_OK;
}

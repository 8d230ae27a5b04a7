#include "cli/markdown/table.h"

#include "base/util.h"
#include "cli/markdown/spans.h"

/* A wrapped column gets at least NARROWEST cells, and up to SLACK for the rows that are still to come. */
enum { GAP = 2, NARROWEST = 10, SLACK = 8, MOST_HELD_ROWS = 40, UNLIMITED = 1 << 20 };

typedef struct row {
    str cells[TABLE_MOST_COLUMNS];
    int count;
} row;

/* The last of `most` cells takes any further ones, so that none is lost. */
static row split_row(str line, int most) {
    row r = {0};
    line = str_trim(line);
    size_t start = line.len && line.ptr[0] == '|', end = line.len;
    if (end > start + 1 && line.ptr[end - 1] == '|' && line.ptr[end - 2] != '\\')
        end--;
    for (size_t at = start; at <= end; at++) {
        if (at == end || (line.ptr[at] == '|' && line.ptr[at - 1] != '\\' && r.count + 1 < most)) {
            r.cells[r.count++] = str_trim((str){line.ptr + start, at - start});
            start = at + 1;
        }
    }
    for (int i = r.count; i < most; i++)
        r.cells[i] = str_of("");
    return r;
}

static void write_cell(markdown_table *t, wrap *w, unsigned style, str cell) {
    static const char *const replaced[][2] = {
        {"\\|", "|"}, {"<br>", "\n"}, {"<br/>", "\n"}, {"<br />", "\n"}};
    strbuf text = {0};
    for (size_t at = 0; at < cell.len;) {
        str from = {cell.ptr + at, 1}, to = from;
        for (size_t i = 0; i < COUNT_OF(replaced); i++) {
            const str ahead = {from.ptr, MIN(strlen(replaced[i][0]), cell.len - at)};
            if (str_is(ahead, replaced[i][0])) {
                from = ahead;
                to = str_of(replaced[i][1]);
            }
        }
        strbuf_append(&text, to.ptr, to.len);
        at += from.len;
    }
    spans_write(w, t->style | style, ' ', strbuf_view(&text), true);
    t->failed |= text.failed;
    strbuf_free(&text);
}

static wrap lay_out_cell(markdown_table *t, const wrap *w, unsigned style, str cell, int width,
                         strbuf *lines) {
    wrap box = {.text = lines, .width = width, .colour = w->colour, .cuts_words = true};
    write_cell(t, &box, style, cell);
    wrap_flush(&box);
    t->failed |= lines->failed;
    return box;
}

static void measure(markdown_table *t, const wrap *w, str line) {
    const row r = split_row(line, t->n_columns);
    for (int i = 0; i < t->n_columns; i++) {
        strbuf unused = {0};
        const wrap box = lay_out_cell(t, w, 0, r.cells[i], UNLIMITED, &unused);
        t->columns[i].widest_cell = MAX(t->columns[i].widest_cell, box.widest_line);
        t->columns[i].widest_word = MAX(t->columns[i].widest_word, box.widest_word);
        strbuf_free(&unused);
    }
}

static int spare_cells(const markdown_table *t, const wrap *w) {
    int spare = w->width + GAP;
    for (int i = 0; i < t->n_columns; i++)
        spare -= t->columns[i].width + GAP;
    return spare;
}

static bool fit_unwrapped(markdown_table *t, const wrap *w) {
    for (int i = 0; i < t->n_columns; i++)
        t->columns[i].width = MAX(t->columns[i].widest_cell, 1);
    return spare_cells(t, w) >= 0;
}

/* The narrowest column that could use more gets each spare cell. */
static bool fit_wrapped(markdown_table *t, const wrap *w) {
    struct table_column *const end = t->columns + t->n_columns;
    for (struct table_column *c = t->columns; c < end; c++)
        c->width = MAX(MAX(c->widest_word, 1), MIN(c->widest_cell, NARROWEST));
    for (int spare = spare_cells(t, w); spare > 0; spare--) {
        struct table_column *neediest = NULL;
        for (struct table_column *c = t->columns; c < end; c++)
            if (c->width < MIN(c->widest_cell + SLACK, 3 * c->widest_cell) &&
                (!neediest || c->width < neediest->width))
                neediest = c;
        if (neediest)
            neediest->width++;
    }
    return spare_cells(t, w) >= 0;
}

static str take_line(str *text) {
    const char *end = memchr(text->ptr, '\n', text->len);
    const str line = {text->ptr, end ? (size_t)(end - text->ptr) : text->len};
    const size_t taken = line.len + (end != NULL);
    *text = (str){text->ptr + taken, text->len - taken};
    return line;
}

static void write_grid_row(markdown_table *t, wrap *w, unsigned style, str line) {
    const row r = split_row(line, t->n_columns);
    strbuf lines[TABLE_MOST_COLUMNS] = {0};
    str rest[TABLE_MOST_COLUMNS];
    for (int i = 0; i < t->n_columns; i++) {
        lay_out_cell(t, w, style, r.cells[i], t->columns[i].width, &lines[i]);
        rest[i] = strbuf_view(&lines[i]);
    }
    for (bool more = true; more; wrap_end_line(w)) {
        more = false;
        for (int i = 0, left = 0; i < t->n_columns; left += t->columns[i++].width + GAP) {
            const str part = take_line(&rest[i]);
            if (part.len)
                wrap_pad(w, left + (t->columns[i].width - text_cells(part)) * (int)t->columns[i].align / 2);
            wrap_copy(w, part);
            more |= rest[i].len > 0;
        }
    }
    for (int i = 0; i < t->n_columns; i++)
        strbuf_free(&lines[i]);
}

static void write_heading(markdown_table *t, wrap *w) {
    write_grid_row(t, w, STYLE_BOLD, strbuf_view(&t->heading));
    for (int i = 0; i < t->n_columns; i++) {
        wrap_verbatim(w, STYLE_DIM, (str){"  ", i ? GAP : 0});
        for (int n = 0; n < t->columns[i].width; n++)
            wrap_verbatim(w, STYLE_DIM, str_of("─"));
    }
    wrap_end_line(w);
}

static void write_stacked_row(markdown_table *t, wrap *w, str line) {
    const row names = split_row(strbuf_view(&t->heading), t->n_columns), r = split_row(line, t->n_columns);
    if (t->n_shown)
        wrap_end_line(w);
    for (int i = 0; i < t->n_columns; i++) {
        wrap_indent(w, GAP);
        write_cell(t, w, STYLE_BOLD, names.cells[i]);
        wrap_write(w, t->style, str_of(names.cells[i].len ? ": " : ""));
        write_cell(t, w, 0, r.cells[i]);
        wrap_end_line(w);
    }
}

static void write_held(markdown_table *t, wrap *w) {
    for (str rest = strbuf_view(&t->held); rest.len; t->n_shown++) {
        if (t->layout == TABLE_GRID)
            write_grid_row(t, w, 0, take_line(&rest));
        else
            write_stacked_row(t, w, take_line(&rest));
    }
    strbuf_truncate(&t->held, 0);
}

static void choose_layout(markdown_table *t, wrap *w, bool ended) {
    t->layout = (ended && fit_unwrapped(t, w)) || fit_wrapped(t, w) ? TABLE_GRID : TABLE_STACKED;
    if (t->layout == TABLE_GRID && t->n_shown)
        wrap_end_line(w);
    if (t->layout == TABLE_GRID)
        write_heading(t, w);
    else if (!t->n_held)
        write_stacked_row(t, w, str_of(""));
}

bool markdown_table_open(markdown_table *t, const wrap *w, unsigned style, str heading, str rule) {
    const row marks = split_row(rule, TABLE_MOST_COLUMNS);
    if (marks.count != split_row(heading, TABLE_MOST_COLUMNS).count)
        return false;
    markdown_table opened = {.n_columns = marks.count, .style = style, .failed = t->failed};
    for (int i = 0; i < marks.count; i++) {
        const str mark = marks.cells[i];
        const bool left = mark.len && mark.ptr[0] == ':', right = mark.len && mark.ptr[mark.len - 1] == ':';
        if (mark.len <= left || mark.ptr[left] != '-' || left + run_length(mark, left) + right != mark.len)
            return false;
        opened.columns[i].align = !right ? ALIGN_LEFT : left ? ALIGN_CENTRE : ALIGN_RIGHT;
    }
    *t = opened;
    strbuf_append(&t->heading, heading.ptr, heading.len);
    measure(t, w, heading);
    return true;
}

/* A word that is too wide for its column begins the table anew, so that no number is ever cut in two. */
void markdown_table_add(markdown_table *t, wrap *w, str line) {
    measure(t, w, line);
    strbuf_append(&t->held, line.ptr, line.len);
    strbuf_putc(&t->held, '\n');
    t->n_held++;
    if (t->layout == TABLE_HELD && t->n_held < MOST_HELD_ROWS && fit_unwrapped(t, w))
        return;
    bool outgrown = false;
    for (int i = 0; i < t->n_columns; i++)
        outgrown |= t->columns[i].widest_word > t->columns[i].width;
    if (t->layout == TABLE_HELD || (t->layout == TABLE_GRID && outgrown))
        choose_layout(t, w, false);
    write_held(t, w);
}

void markdown_table_close(markdown_table *t, wrap *w) {
    if (!t->n_columns)
        return;
    if (t->layout == TABLE_HELD)
        choose_layout(t, w, true);
    write_held(t, w);
    const bool failed = t->failed || t->heading.failed || t->held.failed;
    strbuf_free(&t->heading);
    strbuf_free(&t->held);
    *t = (markdown_table){.failed = failed};
}

#include "cli/chat/reply_view.h"

#include "base/utf8.h"
#include "base/util.h"
#include "cli/terminal.h"

#include <wchar.h>

static void flush_word(reply_view *view) {
    if (!view->word_len)
        return;
    const int width = terminal_columns(stdout);
    if (view->column == 0 && view->word_len >= 3 && memcmp(view->word, "```", 3) == 0)
        view->in_code = !view->in_code;
    if (!view->in_code && view->column > 0 && view->column + view->spaces + view->word_width > width) {
        putchar('\n');
        view->column = view->spaces = 0;
    }
    printf("%*s", view->spaces, "");
    terminal_write(stdout, (str){view->word, view->word_len});
    view->column = (view->column + view->spaces + view->word_width - 1) % width + 1;
    view->spaces = view->word_width = 0;
    view->word_len = 0;
}

static void write_wrapped(reply_view *view, str text) {
    for (size_t at = 0, size; at < text.len; at += size) {
        uint32_t code;
        size = utf8_next(text.ptr + at, text.len - at, &code);
        const int cells = wcwidth((wchar_t)code);
        /* Scripts with wide characters have no spaces, and may break anywhere. */
        if (code == ' ' || code == '\n' || cells == 2 || view->word_len + size > sizeof view->word)
            flush_word(view);
        if (code == '\n') {
            putchar('\n');
            view->column = view->spaces = 0;
        } else if (code == ' ') {
            view->spaces++;
        } else {
            memcpy(view->word + view->word_len, text.ptr + at, size);
            view->word_len += size;
            view->word_width += cells < 0 ? 1 : cells;
        }
    }
}

static void show(reply_view *view, str text) {
    if (is_terminal(stdout))
        write_wrapped(view, text);
    else
        terminal_write(view->reasoning ? stderr : stdout, text);
    view->line_open = text.ptr[text.len - 1] != '\n';
}

static void mark_reasoning(const reply_view *view, const char *escape, const char *words) {
    if (is_terminal(stdout))
        fputs(view->colour ? escape : words, stdout);
}

void reply_view_finish(reply_view *view) {
    if (view->line_open)
        show(view, str_of("\n"));
    if (view->reasoning)
        mark_reasoning(view, "\033[0m\n", "[done thinking]\n\n");
    view->reasoning = view->in_code = false;
}

void reply_view_write(reply_view *view, bool reasoning, str text) {
    if (!text.len)
        return;
    if (reasoning != view->reasoning) {
        reply_view_finish(view);
        view->reasoning = reasoning;
        if (reasoning)
            mark_reasoning(view, "\033[2m", "[thinking]\n");
    }
    show(view, text);
}

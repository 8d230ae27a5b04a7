#include "cli/chat/reply_view.h"

#include "cli/terminal.h"

static FILE *stream_of(const reply_view *view) {
    return view->reasoning && !is_terminal(stdout) ? stderr : stdout;
}

static void show(reply_view *view, str text) {
    if (!is_terminal(stdout) || (view->verbatim && !view->reasoning)) {
        terminal_write(stream_of(view), text);
        view->line_open = text.ptr[text.len - 1] != '\n';
        return;
    }
    markdown *page = &view->page;
    page->out.file = stdout;
    page->out.width = terminal_columns(stdout); /* each time, since a phone may be turned */
    page->out.colour = view->colour;
    page->style = view->reasoning ? STYLE_DIM : 0;
    markdown_write(page, text);
}

wyrm_status reply_view_finish(reply_view *view, wyrm_error *err) {
    if (view->line_open)
        fputc('\n', stream_of(view));
    const wyrm_status status = markdown_finish(&view->page, err);
    if (view->reasoning && is_terminal(stdout))
        fputs(view->colour ? "\n" : "[done thinking]\n\n", stdout);
    view->reasoning = view->line_open = false;
    return status == WYRM_OK ? output_flush(err) : status;
}

wyrm_status reply_view_write(reply_view *view, bool reasoning, str text, wyrm_error *err) {
    if (!text.len)
        return WYRM_OK;
    if (reasoning != view->reasoning) {
        TRY(reply_view_finish(view, err));
        view->reasoning = reasoning;
        if (reasoning && is_terminal(stdout) && !view->colour)
            puts("[thinking]");
    }
    show(view, text);
    return output_flush(err);
}

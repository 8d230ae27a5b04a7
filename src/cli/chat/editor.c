#include "cli/chat/editor.h"

#include "base/file.h"
#include "base/log.h"
#include "cli/input.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <errno.h>
#include <histedit.h>
#include <stdlib.h>
#include <unistd.h>

enum { HISTORY_LINES = 500 };

struct editor {
    EditLine *line; /* NULL without a terminal */
    History *history;
    char history_path[PATH_BYTES]; /* empty if it is not kept, or has proved unwritable */
    const char *const *words;
    text_place place; /* without a terminal */
    bool colour, continuing, failed;
};

static editor *editor_of(EditLine *line) {
    void *ed;
    el_get(line, EL_CLIENTDATA, &ed);
    return ed;
}

/* The text between two \1 takes no room. libedit drops such text at the very end of a prompt. */
static const char *prompt_text(EditLine *line) {
    const editor *ed = editor_of(line);
    return ed->continuing ? "  " : ed->colour ? "\1\033[1;32m\1>\1\033[0m\1 " : "> ";
}

/* The terminal brackets pasted text, so that its newlines need not send it. */
static unsigned char insert_paste(EditLine *line, wint_t key) {
    (void)key;
    static const wchar_t end[] = L"\033[201~";
    wchar_t c, previous = 0;
    for (size_t matched = 0; end[matched] && el_wgetc(line, &c) == 1; previous = c) {
        matched = c == end[matched] ? matched + 1 : 0;
        if (!matched && !(c == L'\n' && previous == L'\r'))
            el_winsertstr(line, (const wchar_t[]){c == L'\r' ? L'\n' : c, 0});
    }
    return CC_REFRESH;
}

static unsigned char complete_word(EditLine *line, wint_t key) {
    (void)key;
    const LineInfo *info = el_line(line);
    const size_t typed = (size_t)(info->cursor - info->buffer);
    const char *rest = NULL;
    for (const char *const *word = editor_of(line)->words; *word; word++) {
        if (strncmp(*word, info->buffer, typed) != 0)
            continue;
        if (rest)
            return CC_ERROR;
        rest = *word + typed;
    }
    return rest && el_insertstr(line, rest) == 0 ? CC_REFRESH : CC_ERROR;
}

static History *new_history(void) {
    History *lines = history_init();
    HistEvent event;
    if (lines) {
        history(lines, &event, H_SETSIZE, HISTORY_LINES);
        history(lines, &event, H_SETUNIQUE, 1);
    }
    return lines;
}

static void load_history(editor *ed) {
    char folder[PATH_BYTES];
    HistEvent event;
    if (home_folder(HOME_STATE, "history", folder, NULL) == WYRM_OK &&
        folder_create(folder, NULL) == WYRM_OK &&
        path_format(ed->history_path, NULL, "%s/chat", folder) == WYRM_OK)
        history(ed->history, &event, H_LOAD, ed->history_path);
}

wyrm_status editor_clear_history(wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(home_folder(HOME_STATE, "history/chat", path, err));
    return unlink(path) == 0 || errno == ENOENT ? WYRM_OK : file_fail(err, "remove", path);
}

/* libedit's own saving would empty the file first, and not notice a full disk. */
static bool save_history(History *lines, const char *path) {
    char temporary[PATH_BYTES];
    int fd;
    if (file_begin(path, temporary, &fd, NULL) != WYRM_OK)
        return false;
    HistEvent event;
    FILE *out = fopen(temporary, "we");
    bool written = out && history(lines, &event, H_SAVE_FP, out) >= 0 && !ferror(out);
    written = out && fclose(out) == 0 && written;
    return file_commit(fd, temporary, path, written ? WYRM_OK : WYRM_ERR_IO, NULL) == WYRM_OK;
}

/* The file is read again, since other chats add to it too. */
static bool add_to_file(const char *path, const char *message) {
    History *lines = new_history();
    if (!lines)
        return false;
    HistEvent event;
    history(lines, &event, H_LOAD, path);
    history(lines, &event, H_ENTER, message);
    const bool saved = save_history(lines, path);
    history_end(lines);
    return saved;
}

static void remember(editor *ed, const char *message) {
    HistEvent event;
    history(ed->history, &event, H_ENTER, message);
    if (ed->history_path[0] && !add_to_file(ed->history_path, message)) {
        LOG_WARNING("cannot write '%s', so what you type will not be remembered", ed->history_path);
        ed->history_path[0] = '\0';
    }
}

static void configure(editor *ed) {
    el_set(ed->line, EL_CLIENTDATA, ed);
    el_set(ed->line, EL_EDITOR, "emacs");
    el_set(ed->line, EL_SIGNAL, 1);
    el_set(ed->line, EL_PROMPT_ESC, prompt_text, '\1');
    el_set(ed->line, EL_HIST, history, ed->history);
    el_wset(ed->line, EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
    el_wset(ed->line, EL_ADDFN, L"complete-word", L"Complete a command", complete_word);
    el_set(ed->line, EL_BIND, "\\e[200~", "insert-paste", NULL);
    el_set(ed->line, EL_BIND, "^I", "complete-word", NULL);
    el_set(ed->line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(ed->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(ed->line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    /* Ctrl-D typed during a reply arrives as a zero byte, which would otherwise quote the next key. */
    el_set(ed->line, EL_BIND, "^@", "em-set-mark", NULL);
    el_source(ed->line, NULL);
}

wyrm_status editor_open(bool colour, bool keep_history, const char *const *words, editor **result,
                        wyrm_error *err) {
    editor *ed = *result = calloc(1, sizeof *ed);
    if (!ed)
        return FAIL_MEMORY(err);
    ed->colour = colour;
    ed->words = words;
    if (!is_terminal(stdin) || !is_terminal(stdout))
        return WYRM_OK;
    ed->line = el_init("wyrm", stdin, stdout, stderr);
    ed->history = new_history();
    if (!ed->line || !ed->history) {
        editor_close(ed);
        *result = NULL;
        return FAIL_MEMORY(err);
    }
    if (keep_history)
        load_history(ed);
    configure(ed);
    return WYRM_OK;
}

void editor_close(editor *ed) {
    if (ed && ed->line)
        el_end(ed->line);
    if (ed && ed->history)
        history_end(ed->history);
    free(ed);
}

bool editor_is_interactive(const editor *ed) {
    return ed->line != NULL;
}

static void bracket_pastes(bool on) {
    if (terminal_takes_escapes(stdout))
        fputs(on ? "\033[?2004h" : "\033[?2004l", stdout);
    fflush(stdout);
}

/* Appends a line, or returns false if none came. */
static bool read_line(editor *ed, strbuf *message, wyrm_error *err) {
    const size_t start = message->len;
    if (ed->line) {
        int count;
        el_set(ed->line, EL_PREP_TERM, 1); /* before the prompt shows, or a quick Ctrl-D would be lost */
        bracket_pastes(true);
        const char *line = el_gets(ed->line, &count);
        bracket_pastes(false);
        if (line && count > 0)
            strbuf_puts(message, line);
    } else {
        if (is_terminal(stdin))
            fputs("> ", stderr);
        ed->failed = input_read_line(&ed->place, message, err) != WYRM_OK;
    }
    return message->len > start && !ed->failed && !interrupt_pending();
}

static bool strip_suffix(strbuf *text, char c) {
    const bool found = text->len && text->data[text->len - 1] == c;
    if (found)
        strbuf_truncate(text, text->len - 1);
    return found;
}

editor_event editor_read(editor *ed, strbuf *message, wyrm_error *err) {
    strbuf_truncate(message, 0);
    for (ed->continuing = false; read_line(ed, message, err); ed->continuing = true) {
        strip_suffix(message, '\n');
        if (!strip_suffix(message, '\\')) {
            if (ed->line && message->len)
                remember(ed, message->data);
            return EDITOR_MESSAGE;
        }
        strbuf_putc(message, '\n');
    }
    if (ed->line)
        putchar('\n');
    if (interrupt_pending())
        return EDITOR_INTERRUPT;
    return ed->failed ? EDITOR_FAILED : message->len ? EDITOR_MESSAGE : EDITOR_END;
}

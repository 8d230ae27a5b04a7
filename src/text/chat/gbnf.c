#include "text/chat/gbnf.h"

#include <stdint.h>

void gbnf_literal(strbuf *out, str text) {
    strbuf_puts(out, " \"");
    for (size_t i = 0; i < text.len; i++) {
        const unsigned char c = (unsigned char)text.ptr[i];
        if (c == '"' || c == '\\')
            strbuf_printf(out, "\\%c", c);
        else if (c < ' ')
            strbuf_printf(out, "\\x%02X", c);
        else
            strbuf_putc(out, (char)c);
    }
    strbuf_putc(out, '"');
}

void gbnf_marker(strbuf *out, const char *marker) {
    for (bool optional = false; marker && *marker;) {
        const size_t len = strcspn(marker, "~%");
        if (len)
            gbnf_literal(out, (str){marker, len});
        else
            strbuf_puts(out, *marker == '~' ? " space" : optional ? ")?" : " (");
        optional ^= *marker == '%';
        marker += len ? len : 1;
    }
}

enum { MAX_ENDS = 8, MAX_PROGRESS = 256 };

/* For each of the ends, bit n is set if the text so far ends with its first n bytes. */
typedef struct progress {
    uint64_t matched[MAX_ENDS];
} progress;

typedef struct text_writer {
    const char *const *ends;
    progress states[MAX_PROGRESS]; /* each becomes a rule; the first has matched nothing */
    int count;
} text_writer;

/* The state after `c`, or -1 if that completes an end. */
static int advance(text_writer *t, progress from, char c) {
    progress to = {0};
    for (int e = 0; t->ends[e]; e++) {
        const char *end = t->ends[e];
        uint64_t matched = from.matched[e] | (*end != '^');
        for (int n = 0; end[n]; n++) {
            if (!(matched >> n & 1))
                continue;
            if (end[n] == '~') {
                matched |= UINT64_C(2) << n;
                to.matched[e] |= (uint64_t)(strchr(" \t\r\n", c) != NULL) << n;
            } else if (end[n] == c) {
                to.matched[e] |= UINT64_C(2) << n;
            }
        }
        if (to.matched[e] >> strlen(end))
            return -1;
    }
    for (int state = 0; state < t->count; state++)
        if (memcmp(&t->states[state], &to, sizeof to) == 0)
            return state;
    if (t->count == MAX_PROGRESS)
        return -1;
    t->states[t->count] = to;
    return t->count++;
}

/* Single characters are written as classes, since a literal could stand for a control token. */
static void write_state(strbuf *out, const char *name, text_writer *t, int state, const char *alphabet) {
    char taken[128];
    size_t n_taken = 0;
    strbuf_printf(out, "%s-%d ::= (", name, state);
    for (const char *c = alphabet; *c; c++) {
        const int next = advance(t, t->states[state], *c);
        if (next > 0)
            strbuf_printf(out, "[\\x%02X] %s-%d | ", *c, name, next);
        if (next != 0)
            taken[n_taken++] = *c;
    }
    strbuf_puts(out, "[^");
    for (size_t i = 0; i < n_taken; i++)
        strbuf_printf(out, "\\x%02X", taken[i]);
    strbuf_printf(out, "] %s-0)?\n", name);
}

void gbnf_text_without(strbuf *out, const char *name, const char *const *ends) {
    text_writer t = {.ends = ends, .count = 2};
    char alphabet[128] = " \t\r\n";
    for (int e = 0; ends[e]; e++) {
        t.states[1].matched[e] = *ends[e] == '^' ? 2 : 0;
        for (const char *c = ends[e]; *c; c++)
            if (!strchr(alphabet, *c))
                alphabet[strlen(alphabet)] = *c;
    }
    const int after_bracket = advance(&t, t.states[0], '<'), after_line = advance(&t, t.states[0], '\n');
    strbuf_printf(out, "%s ::= %s-1\n%s-bracket ::= [<] %s-%d\n", name, name, name, name, after_bracket);
    strbuf_printf(out, "%s-line ::= [\\n] [<] %s-%d\n", name, name, advance(&t, t.states[after_line], '<'));
    for (int state = 0; state < t.count; state++)
        write_state(out, name, &t, state, alphabet);
}

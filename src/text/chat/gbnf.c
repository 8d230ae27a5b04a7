#include "text/chat/gbnf.h"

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
    while (marker && *marker) {
        const size_t len = strcspn(marker, "~");
        if (len)
            gbnf_literal(out, (str){marker, len});
        else
            strbuf_puts(out, " space");
        marker += len ? len : 1;
    }
}

/* After each first character of `end` comes less than the whole rest of it, and then perhaps other text. */
void gbnf_text_without(strbuf *out, str end) {
    const int first = (unsigned char)end.ptr[0];
    strbuf_printf(out, " [^\\x%02X]* ([\\x%02X]", first, first);
    for (size_t i = 1; i < end.len; i++) {
        strbuf_printf(out, " ([^\\x%02X\\x%02X] [^\\x%02X]*", first, end.ptr[i], first);
        if (i + 1 < end.len)
            strbuf_printf(out, " | [\\x%02X]", end.ptr[i]);
    }
    for (size_t i = 1; i < end.len; i++)
        strbuf_puts(out, ")?");
    strbuf_puts(out, ")*");
}

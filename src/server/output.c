#include "server/output.h"

#include "base/memory.h"
#include "base/util.h"

#include <stdlib.h>

/* A gap is an object with one member, its number. No string can spell this, since quotes are escaped there.
 */
#define GAP_KEY "\x01"
static const char gap_opening[] = "{\"\\u0001\":";

json_t *output_gap(output *o, struct generation *g, item_writer *write, size_t first, size_t end) {
    if (!ARRAY_RESERVE(o->gaps, o->capacity, o->n_gaps + 1))
        return NULL;
    o->gaps[o->n_gaps] = (gap){g, write, first, first, end};
    return json_pack("{s:I}", GAP_KEY, (json_int_t)o->n_gaps++);
}

static str next_bytes(output *o, size_t most) {
    for (;;) {
        if (o->text.failed || o->item.failed)
            return str_of("");
        if (o->item_read < o->item.len) {
            const str bytes = {o->item.data + o->item_read, MIN(most, o->item.len - o->item_read)};
            o->item_read += bytes.len;
            return bytes;
        }
        if (o->open.next < o->open.end) {
            strbuf_truncate(&o->item, o->item_read = 0);
            strbuf_puts(&o->item, o->open.next > o->open.first ? "," : "");
            o->open.write(o->open.choice, o->open.next++, &o->item);
            continue;
        }
        const char *rest = strbuf_view(&o->text).ptr + o->text_read;
        const size_t left = o->text.len - o->text_read, len = sizeof gap_opening - 1;
        const char *found = o->n_gaps ? memmem(rest, MIN(left, most + len), gap_opening, len) : NULL;
        if (found != rest) {
            const str bytes = {rest, MIN(most, found ? (size_t)(found - rest) : left)};
            o->text_read += bytes.len;
            return bytes;
        }
        char *closing;
        o->open = o->gaps[strtoul(rest + len, &closing, 10)];
        o->text_read += (size_t)(closing + 1 - rest);
    }
}

size_t output_read(output *o, char *buffer, size_t size) {
    size_t filled = 0;
    for (str bytes; filled < size && (bytes = next_bytes(o, size - filled)).len; filled += bytes.len)
        memcpy(buffer + filled, bytes.ptr, bytes.len);
    if (filled < size)
        strbuf_truncate(&o->text, o->text_read = o->n_gaps = 0);
    return filled;
}

void output_free(output *o) {
    strbuf_free(&o->text);
    strbuf_free(&o->item);
    free(o->gaps);
}

#include "text/chat/stops.h"

#include "base/util.h"

str stop_filter_feed(stop_filter *f, str text, bool last) {
    if (f->found)
        return str_of("");
    if (f->released) {
        memmove(f->pending.data, f->pending.data + f->released, f->pending.len - f->released);
        strbuf_truncate(&f->pending, f->pending.len - f->released);
    }
    strbuf_append(&f->pending, text.ptr, text.len);
    const str all = strbuf_view(&f->pending);

    /* A whole stop string ends the text even if a longer one might have begun before it. */
    size_t held_from = all.len;
    for (size_t at = 0; at < all.len; at++) {
        for (const str *stop = f->stops; stop < f->stops + f->n_stops; stop++) {
            if (memcmp(all.ptr + at, stop->ptr, MIN(stop->len, all.len - at)) != 0)
                continue;
            if (stop->len <= all.len - at) {
                f->found = stop;
                f->released = at;
                return (str){all.ptr, at};
            }
            held_from = MIN(held_from, at);
        }
    }
    f->released = last ? all.len : held_from;
    return (str){all.ptr, f->released};
}

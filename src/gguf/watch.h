/* Tells whether a mapped file has been changed in place, and keeps one that is cut short from raising SIGBUS:
 * the mapping then reads as zeros. Whatever was read from a mapping is right only if a check after it passes.
 */
#ifndef GGUF_WATCH_H
#define GGUF_WATCH_H

#include "base/file.h"

typedef struct watch watch;

/* `map` is of `path`, and must outlive the watch. While there is any watch, the process has a handler for
 * SIGBUS that passes other faults on to the one before. */
wyrm_status watch_start(const char *path, const mapping *map, watch **w, wyrm_error *err);
void watch_stop(watch *w);

/* Once true, it stays so. Renaming, replacing, deleting or touching the file is no change. Any thread may
 * ask. */
bool watch_saw_change(watch *w);

/* Reads what lies under part of a watched mapping straight from storage, so that the page cache neither grows
 * nor reads ahead. `buffer` is page-aligned and has watch_buffer_bytes(size); `*copy` points into it. */
wyrm_status watch_read(const uint8_t *data, size_t size, uint8_t *buffer, const uint8_t **copy,
                       wyrm_error *err);
size_t watch_buffer_bytes(size_t size);

#endif

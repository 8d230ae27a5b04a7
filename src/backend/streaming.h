#ifndef BACKEND_STREAMING_H
#define BACKEND_STREAMING_H

/* How each host thread reads weights when it generates. Neither changes a bit of the result. {0} is the
 * usual. */
typedef struct streaming {
    int prefetch_bytes; /* how far ahead */
    int streams;        /* how many places in a matrix it reads in turn */
} streaming;

enum { MOST_STREAMS = 4, MOST_PREFETCH_BYTES = 1 << 16 };

#endif

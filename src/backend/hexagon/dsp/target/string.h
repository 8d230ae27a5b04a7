/* The DSP library has no C library. runtime.c defines these. */
#ifndef HEXAGON_STRING_H
#define HEXAGON_STRING_H

#include <stddef.h>

void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

#define memcpy __builtin_memcpy
#define memset __builtin_memset

#endif

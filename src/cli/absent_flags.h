/* llama.cpp's flags that wyrm lacks and cannot just ignore, with what to do instead. */
#ifndef CLI_ABSENT_FLAGS_H
#define CLI_ABSENT_FLAGS_H

typedef struct absent_flag {
    const char *names; /* separated by spaces */
    const char *advice;
} absent_flag;

extern const absent_flag absent_flags[]; /* ends with {0} */

#endif

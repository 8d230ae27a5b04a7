/* The chat page's files, which page/CMakeLists.txt compiles in. */
#ifndef SERVER_PAGE_H
#define SERVER_PAGE_H

typedef struct page_file {
    const char *name, *type;
    const unsigned char *text;
} page_file;

/* Ends with a file that has no name. */
extern const page_file page_files[];

#endif

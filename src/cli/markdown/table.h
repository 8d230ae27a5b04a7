/* A Markdown table, fitted to the screen: as it is, else with its cells wrapped, else a row at a time with
 * each cell under the other. Rows are held back only while they all fit as they are. */
#ifndef CLI_MARKDOWN_TABLE_H
#define CLI_MARKDOWN_TABLE_H

#include "cli/wrap.h"

enum { TABLE_MOST_COLUMNS = 24 };

/* Start from {0}. */
typedef struct markdown_table {
    int n_columns; /* 0 if no table is open */
    struct table_column {
        enum { ALIGN_LEFT, ALIGN_CENTRE, ALIGN_RIGHT } align;
        int widest_cell, widest_word, width;
    } columns[TABLE_MOST_COLUMNS];
    enum { TABLE_HELD, TABLE_GRID, TABLE_STACKED } layout;
    unsigned style;
    strbuf heading, held; /* `held` has a newline after each row */
    int n_held, n_shown;
    bool failed; /* for want of memory */
} markdown_table;

/* Returns whether these two lines begin a table. */
bool markdown_table_open(markdown_table *t, const wrap *w, unsigned style, str heading, str rule);
void markdown_table_add(markdown_table *t, wrap *w, str line);
/* Shows what is held, if a table is open. */
void markdown_table_close(markdown_table *t, wrap *w);

#endif

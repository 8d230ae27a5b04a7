/* The syntax tree of a template. */
#ifndef JINJA_SYNTAX_H
#define JINJA_SYNTAX_H

#include "text/jinja/operators.h"

/* The comments name the fields in use. `items`, `body` and `otherwise` are lists, linked by `next`. */
typedef enum jnode_kind {
    JNODE_CONSTANT,  /* value */
    JNODE_NAME,      /* name */
    JNODE_LIST,      /* [items] */
    JNODE_TUPLE,     /* (items) */
    JNODE_DICT,      /* {items}, keys and values in turn */
    JNODE_ATTRIBUTE, /* a.name */
    JNODE_ITEM,      /* a[b] */
    JNODE_SLICE,     /* a[items], always three */
    JNODE_CALL,      /* a(items) */
    JNODE_KEYWORD,   /* name=a, among arguments or parameters */
    JNODE_SPREAD,    /* *a or **a, among arguments */
    JNODE_FILTER,    /* a | name(items), or a is name(items); builtin is NULL if there is no such thing */
    JNODE_NOT,       /* not a */
    JNODE_NEGATE,    /* -a */
    JNODE_BINARY,    /* a op b */
    JNODE_COMPARE,   /* a, then items, each with its op and b */
    JNODE_AND,       /* a and b */
    JNODE_OR,        /* a or b */
    JNODE_CHOICE,    /* a if condition else b */
    JNODE_CAPTURE,   /* what body prints */
    JNODE_MACRO,     /* name(items): body */

    JNODE_PRINT, /* {{ a }} */
    JNODE_DO,    /* a */
    JNODE_IF,    /* if condition: body, else: otherwise */
    JNODE_FOR,   /* for a in b if condition: body, else: otherwise */
    JNODE_SET,   /* a = b */
    JNODE_WITH,  /* items, which are JNODE_SET: body */
    JNODE_BREAK,
    JNODE_CONTINUE,
} jnode_kind;

enum { JMACRO_VARARGS = 1, JMACRO_KWARGS = 2, JLOOP_RECURSIVE = 4 };

typedef struct jnode {
    jnode_kind kind;
    int line;
    joperator op;
    unsigned flags;
    jvalue value;
    const jtext *name;
    const struct jbuiltin *builtin;
    struct jnode *a, *b, *condition, *items, *body, *otherwise, *next;
} jnode;

/* Gives the list of statements, which renderings never change. */
const jnode *jinja_parse(jinja *j, str source);

#endif

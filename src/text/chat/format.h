/* How each family of models writes its reasoning and its tool calls. */
#ifndef CHAT_FORMAT_H
#define CHAT_FORMAT_H

#include "base/str.h"

typedef struct reasoning_format {
    const char *open, *close;
    const char *padded_close; /* with the white space that the model is used to */
} reasoning_format;

/* The markers that a template mentions, or NULL. */
const reasoning_format *reasoning_format_find(const char *source);
/* Some models reason although their templates never say so. */
extern const reasoning_format *const reasoning_default;

typedef enum value_style {
    VALUES_JSON,
    VALUES_PYTHON, /* or JSON */
    VALUES_QUOTED, /* JSON with bare keys, and with strings unescaped between two `quote`s */
    VALUES_TAGGED, /* strings as they are, the rest as Python or JSON; the schema tells which */
} value_style;

/* A tool's name cannot hold these, white space or control characters, since some formats leave it bare. */
#define TOOL_NAME_EXCLUDED "\"'<>(){}[],\\"
enum { TOOL_NAME_BYTES = 128 };

/* The calls of one reply are written, and held by the grammar, as
 *
 *     list_open  call { between call }  list_close
 *
 *     call:       open NAME after_name  ARGUMENTS  close
 *
 * where the pieces are as for gbnf_marker. ARGUMENTS is an object, or for Python and tagged values
 *
 *     arguments_open [ argument { separator argument } ] arguments_close
 *
 *     argument:   key_open KEY key_close VALUE value_close
 *
 * The parser is more forgiving than that, so it has patterns of its own. */
typedef struct call_format {
    const char *name;
    const char *signature; /* how a template renders the call probe(key=...), without white space */
    const char *example;   /* for a model whose template does not explain calls */
    const char *marker;    /* begins the calls; NULL if they are bare */
    value_style values;
    const char *quote;

    const char *list_open, *between, *list_close;
    const char *open, *after_name, *close;
    const char *arguments_open, *separator, *arguments_close;
    const char *key_open, *key_close, *value_close;
    const char *key_barred; /* what a KEY cannot hold */

    /* GBNF for what follows the marker, up to the character which shows that it was only mentioned. */
    const char *mention;

    /* When tagged. A closing tag may be missing, and a string may quote one, so what follows it decides. */
    const char *value_unclosed; /* in place of `value_close` */
    const char *text_ends[8];   /* as for gbnf_text_without: where `value_end` is sure to match */
    bool takes_cdata;           /* a string may be wrapped as in XML */

    /* Models may leave out the marker. Such a call begins with `unmarked_open`, its name and
     * `unmarked_after_name`, in up to two spellings, and ends with `unmarked_close`. */
    const char *unmarked_open[2], *unmarked_after_name[2], *unmarked_close;

    /* Regular expressions. Every repeat is bounded, so that little is ever held back. */
    const char *head; /* up to the arguments; captures the name */
    const char *tail; /* after the arguments; captures a name if it runs into the next call */
    const char *key;  /* when tagged: up to a value; captures the key */
    const char
        *value_end; /* when tagged; captures the next key if only that ends it. `$` is the reply's end. */
} call_format;

/* The format whose signature is in `rendering`, or NULL. */
const call_format *call_format_find(str rendering);

/* For a template that leaves past calls to the content: the format that its text on tools asks for, or NULL.
 */
const call_format *call_format_explained(str rendering);

extern const call_format call_format_generic;

#endif

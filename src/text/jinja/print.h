/* Values as text, the way Python writes them. */
#ifndef JINJA_PRINT_H
#define JINJA_PRINT_H

#include "text/jinja/value.h"

void jprint_str(jinja *j, jbuffer *out, jvalue v);
void jprint_repr(jinja *j, jbuffer *out, jvalue v);
const jtext *jvalue_str(jinja *j, jvalue v);

/* The options of json.dumps. NULL texts give its defaults. */
typedef struct jjson_style {
    const jtext *indent, *comma, *colon;
    bool ascii, sort_keys;
} jjson_style;

void jprint_json(jinja *j, jbuffer *out, jvalue v, const jjson_style *style);

/* `format % values`, where `values` is a tuple, a dict or one value. */
const jtext *jformat_percent(jinja *j, const jtext *format, jvalue values);
/* `format.format(*positional, **named)` */
const jtext *jformat_braces(jinja *j, const jtext *format, const jlist *positional, const jdict *named);

#endif

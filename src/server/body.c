/* Parsing a body. It is scanned first, for what would cost too much and for what Jansson would refuse. */
#include "base/utf8.h"
#include "base/util.h"
#include "server/guard.h"

#include <errno.h>
#include <stdlib.h>

/* Up to here it is cheap to tell a client exactly how long its prompt is. */
enum { CHEAP_MESSAGES = 2048 };

typedef struct scan {
    int depth, values;
    str key; /* the last one */
    const char *messages_key;
    bool in_messages;
    int exact_depth; /* of the `const` or `enum` that is being read, or 0 */
    strbuf mended;   /* the text up to `copied`, once something has had to grow */
    const char *copied;
} scan;

/* The top six bits of the \uXXXX at `at`, or 0 if there is none. */
static unsigned escape_class(const char *at) {
    if (at[0] != '\\' || at[1] != 'u' || strspn(at + 2, "0123456789abcdefABCDEF") < 4)
        return 0;
    return (unsigned)strtoul((char[]){at[2], at[3], 0}, NULL, 16) >> 2;
}

/* Returns the closing quote. JavaScript clients that shorten a text leave half of a surrogate pair behind,
 * which Jansson would refuse, so such a half becomes U+FFFD. */
static char *pass_string(char *at) {
    enum { HIGH = 0xD8 >> 2, LOW = 0xDC >> 2 };
    while (*(at += strcspn(at, "\"\\")) == '\\' && at[1]) {
        const unsigned class = escape_class(at);
        if (class == HIGH && escape_class(at + 6) == LOW)
            at += 6;
        else if (class == HIGH || class == LOW)
            memcpy(at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
        at += 2;
    }
    return at;
}

static void note_key(scan *s, str key) {
    s->key = key;
    if (s->depth == 1)
        s->in_messages = str_is(key, s->messages_key);
    if (!s->exact_depth || s->depth <= s->exact_depth)
        s->exact_depth = str_is(key, "const") || str_is(key, "enum") ? s->depth : 0;
}

/* Jansson refuses an integer beyond 64 bits. In a history it becomes a string, so that the model reads the
 * same digits. A bound or a seed is respelled as a real, with "e2" for its last two digits. */
static wyrm_status mend_number(scan *s, char *at, size_t len, wyrm_error *err) {
    char *end;
    errno = 0;
    (void)strtoll(at, &end, 10);
    if (errno != ERANGE || end != at + len)
        return WYRM_OK;
    if (s->in_messages) {
        strbuf_append(&s->mended, s->copied, (size_t)(at - s->copied));
        strbuf_printf(&s->mended, "\"%.*s\"", (int)len, at);
        s->copied = end;
    } else if (s->exact_depth && !memmem(s->key.ptr, MIN(s->key.len, sizeof "exclusiveMaximum"), "imum", 4)) {
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "a 'const' or 'enum' has an integer beyond 64 bits with a sign; make it a string");
    } else {
        memcpy(end - 2, (char[]){'e', '2'}, 2);
    }
    return WYRM_OK;
}

wyrm_status guard_message_count(request *r, wyrm_error *err) {
    if (r->context && r->n_messages > MAX(r->context, CHEAP_MESSAGES))
        return request_refuse_overflow(r, "at least ", (size_t)r->n_messages, err);
    return WYRM_OK;
}

static wyrm_status pass_punctuation(request *r, scan *s, char c, wyrm_error *err) {
    const bool opens = c == '[' || c == '{';
    s->depth += opens - (c == ']' || c == '}');
    s->values += opens || c == ',';
    r->n_messages += s->in_messages && s->depth == 2 && c == ',';
    if (s->depth > JSON_MOST_DEPTH)
        return REFUSE(r, err, 400, "the body's JSON nests deeper than %d; flatten it", JSON_MOST_DEPTH);
    if (s->values > JSON_MOST_VALUES)
        return REFUSE(r, err, 413, "the body's JSON has over %d values; send less", JSON_MOST_VALUES);
    return guard_message_count(r, err);
}

static wyrm_status scan_text(request *r, scan *s, char *text, wyrm_error *err) {
    for (char *at = text; *at;) {
        if (*at == '"') {
            const char *start = at + 1;
            at = pass_string(at + 1);
            const str string = {start, (size_t)(at - start)};
            at += *at != '\0';
            if (at[strspn(at, " \t\r\n")] == ':')
                note_key(s, string);
        } else if (*at == '-' || (*at >= '0' && *at <= '9')) {
            const size_t len = strspn(at, "0123456789+-.eE");
            TRY(mend_number(s, at, len, err));
            at += len;
        } else {
            TRY(pass_punctuation(r, s, *at++, err));
        }
    }
    return WYRM_OK;
}

wyrm_status guard_parse_body(request *r, wyrm_error *err) {
    strbuf_append(&r->body, "", 0);
    if (r->body.failed)
        return FAIL_MEMORY(err);
    if (memchr(r->body.data, 0, MIN(r->body.len, 4))) /* the high byte of the first character */
        return REFUSE(r, err, 400, "the body looks like UTF-16; send it as UTF-8");
    char *start = r->body.data + utf8_mark_length(r->body.data, r->body.len);
    scan s = {.key = str_of(""),
              .messages_key = r->route->flags & ROUTE_RESPONSES ? "input" : "messages",
              .copied = start};
    wyrm_status status = scan_text(r, &s, start, err);
    str text = {s.copied, r->body.len - (size_t)(s.copied - r->body.data)};
    if (s.copied != start) {
        strbuf_append(&s.mended, text.ptr, text.len);
        text = strbuf_view(&s.mended);
    }
    json_error_t problem;
    if (status == WYRM_OK)
        status =
            s.mended.failed ? FAIL_MEMORY(err) : json_decode(text, JSON_ALLOW_NUL, &r->json, &problem, err);
    strbuf_free(&s.mended);
    strbuf_free(&r->body);
    TRY(status);
    if (!r->json)
        return REFUSE(r, err, 400, "the body is not valid JSON: %s, at byte %d", problem.text,
                      problem.position);
    return json_is_object(r->json) ? WYRM_OK : REFUSE(r, err, 400, "the body must be a JSON object");
}

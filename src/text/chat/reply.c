/* The reply parser. Each state looks for one pattern; PCRE2's partial matching says when the text so far
 * might still become a match, and only that much is held back. */
#include "text/chat/reply.h"

#include "base/json.h"
#include "base/util.h"
#include "text/chat/chat.h"
#include "text/chat/literal.h"
#include "text/chat/schema_types.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum reply_state {
    AT_START,     /* reasoning may open */
    IN_REASONING, /* until it closes or a call begins */
    IN_CONTENT,   /* until a call's head */
    AT_KEY,       /* of a tagged argument */
    IN_VALUE,     /* of a tagged argument */
    AT_TAIL,      /* of a call */
    IN_LITERAL,   /* arguments that are one value; the only state without a pattern */
} reply_state;

typedef struct queued_delta {
    wyrm_delta_kind kind;
    int call;
    size_t end; /* in `output`; it starts where the one before ends */
} queued_delta;

/* Unless it can only be a string, it is kept until its end shows what it is. */
typedef struct tagged_value {
    unsigned types;
    strbuf text, json;
    size_t used; /* of the text, to make the JSON */
} tagged_value;

struct wyrm_reply {
    const chat_prompt *prompt;
    pcre2_code *patterns[IN_LITERAL];
    pcre2_match_data *match;

    reply_state state;
    strbuf input;
    size_t used, released; /* of the input; they differ by what `stops` holds back */
    stop_filter *stops;    /* or NULL */
    bool last, skips_space, failed;

    int n_calls;
    schema_document schema; /* of the open call's parameters */
    literal_reader literal;
    bool has_argument;
    tagged_value value;

    strbuf output;
    queued_delta *deltas;
    size_t n_deltas, n_taken, capacity;
};

/* Queues what has been written to the output since the last delta. */
static void queue(wyrm_reply *r, wyrm_delta_kind kind) {
    queued_delta *last = r->n_deltas ? &r->deltas[r->n_deltas - 1] : NULL;
    if (r->output.len == (last ? last->end : 0))
        return;
    if (last && last->kind == kind && r->n_deltas > r->n_taken)
        last->end = r->output.len;
    else if (ARRAY_RESERVE(r->deltas, r->capacity, r->n_deltas + 1))
        r->deltas[r->n_deltas++] = (queued_delta){kind, MAX(r->n_calls - 1, 0), r->output.len};
    else
        r->failed = true;
}

static void emit(wyrm_reply *r, wyrm_delta_kind kind, str text) {
    strbuf_append(&r->output, text.ptr, text.len);
    queue(r, kind == WYRM_DELTA_REASONING && !r->prompt->splits_reasoning ? WYRM_DELTA_CONTENT : kind);
}

static bool is_stopped(const wyrm_reply *r) {
    return r->stops && r->stops->found;
}

/* With `last`, a call or the end comes next, and no stop string runs on into it. */
static void emit_answer(wyrm_reply *r, str text, bool last) {
    if (r->stops) {
        text = stop_filter_feed(r->stops, text, last);
        r->failed |= r->stops->pending.failed;
    }
    emit(r, WYRM_DELTA_CONTENT, text);
}

static str unread(const wyrm_reply *r) {
    return (str){strbuf_view(&r->input).ptr + r->used, r->input.len - r->used};
}

static str take(wyrm_reply *r, size_t len) {
    const str text = {unread(r).ptr, len};
    r->used += len;
    return text;
}

typedef struct finding {
    bool found, pending;
    size_t start, len; /* `start` is also how much is certainly no match */
    str capture;
} finding;

static finding find(wyrm_reply *r, bool anchored) {
    const str text = unread(r);
    if (!text.len && !r->last)
        return (finding){.pending = true};
    const uint32_t options = (anchored ? PCRE2_ANCHORED : 0) | (r->last ? 0 : PCRE2_PARTIAL_HARD);
    const int groups =
        pcre2_match(r->patterns[r->state], (PCRE2_SPTR)text.ptr, text.len, 0, options, r->match, NULL);
    const PCRE2_SIZE *at = pcre2_get_ovector_pointer(r->match);
    if (groups == PCRE2_ERROR_PARTIAL)
        return (finding){.pending = true, .start = at[0]};
    r->failed |= groups < 0 && groups != PCRE2_ERROR_NOMATCH;
    if (groups < 0)
        return (finding){.start = text.len};
    return (finding){true, false, at[0], at[1] - at[0],
                     groups > 1 ? (str){text.ptr + at[2], at[3] - at[2]} : (str){0}};
}

/* Each step returns false when it needs more text. */

static bool pass_reasoning_marker(wyrm_reply *r, size_t len, reply_state next) {
    const str marker = take(r, len);
    if (!r->prompt->splits_reasoning)
        emit(r, WYRM_DELTA_CONTENT, marker);
    r->skips_space = r->prompt->splits_reasoning;
    r->state = next;
    return true;
}

static bool step_start(wyrm_reply *r) {
    const finding f = find(r, true);
    if (f.found)
        return pass_reasoning_marker(r, f.len, IN_REASONING);
    if (!f.pending)
        r->state = r->prompt->in_reasoning ? IN_REASONING : IN_CONTENT;
    return !f.pending;
}

static bool step_reasoning(wyrm_reply *r) {
    const finding f = find(r, false);
    emit(r, WYRM_DELTA_REASONING, take(r, f.start));
    return f.found && pass_reasoning_marker(r, f.len, IN_CONTENT);
}

static void open_call(wyrm_reply *r, str name) {
    r->n_calls++;
    r->schema.root = json_object_getn(r->prompt->schemas, name.ptr, name.len);
    r->has_argument = false;
    literal_restart(&r->literal);
    emit(r, WYRM_DELTA_CALL, name);
    const bool tagged = r->prompt->calls->values == VALUES_TAGGED, empty = !tagged && *unread(r).ptr == '}';
    emit(r, WYRM_DELTA_ARGUMENTS, str_of(tagged ? "{" : empty ? "{}" : ""));
    r->state = tagged ? AT_KEY : empty ? AT_TAIL : IN_LITERAL;
}

static bool has_call_marker(const wyrm_reply *r, str text) {
    const char *marker = r->prompt->calls->marker;
    return marker && memmem(text.ptr, text.len, marker, strlen(marker));
}

static bool step_content(wyrm_reply *r) {
    const chat_prompt *prompt = r->prompt;
    const bool may_call = prompt->schemas && (prompt->parallel_calls || !r->n_calls);
    const finding f = may_call ? find(r, false) : (finding){.start = unread(r).len};
    if (r->last && may_call && !f.found && has_call_marker(r, unread(r)))
        return false; /* only a head that was cut short is held back, and that is neither text nor a call */
    const str head = {unread(r).ptr + f.start, f.len};
    const bool is_call = f.found && (has_call_marker(r, head) ||
                                     json_object_getn(prompt->schemas, f.capture.ptr, f.capture.len));
    emit_answer(r, take(r, is_call ? f.start : f.start + f.len), is_call);
    if (is_call && !is_stopped(r)) {
        r->used += f.len;
        open_call(r, f.capture);
    }
    return f.found;
}

static bool step_literal(wyrm_reply *r) {
    r->used += literal_read(&r->literal, unread(r), r->last, &r->output);
    queue(r, WYRM_DELTA_ARGUMENTS);
    if (r->literal.done)
        r->state = AT_TAIL;
    return r->literal.done;
}

/* Arguments that are cut short where a key might come are never closed, so that they do not look whole. */
static bool step_key(wyrm_reply *r) {
    const finding f = r->last ? (finding){.pending = true} : find(r, true);
    if (f.pending)
        return false;
    if (!f.found) {
        emit(r, WYRM_DELTA_ARGUMENTS, str_of("}"));
        r->state = AT_TAIL;
        return true;
    }
    const json_t *properties = json_object_get(schema_resolve(&r->schema, r->schema.root), "properties");
    r->value.types = schema_types(&r->schema, json_object_getn(properties, f.capture.ptr, f.capture.len));
    strbuf_puts(&r->output, r->has_argument ? ", \"" : "\"");
    literal_escape(&r->output, f.capture);
    emit(r, WYRM_DELTA_ARGUMENTS, str_of(r->value.types == TYPES_STRING ? "\": \"" : "\": "));
    r->has_argument = true;
    literal_restart(&r->literal);
    strbuf_truncate(&r->value.text, 0);
    strbuf_truncate(&r->value.json, 0);
    r->value.used = 0;
    r->used += f.len;
    r->state = IN_VALUE;
    return true;
}

static void keep_value(wyrm_reply *r, str text, bool whole) {
    tagged_value *v = &r->value;
    strbuf_append(&v->text, text.ptr, text.len);
    r->failed |= v->text.failed;
    if (!r->failed)
        v->used +=
            literal_read(&r->literal, (str){v->text.data + v->used, v->text.len - v->used}, whole, &v->json);
    r->failed |= v->json.failed;
}

/* Writes a tagged value as the JSON that it spells if the schema allows that, and else as a string. */
static void write_typed_value(wyrm_reply *r) {
    tagged_value *v = &r->value;
    keep_value(r, str_of(""), true);
    const str text = strbuf_view(&v->text);
    const bool whole = v->used + strspn(text.ptr + v->used, " \t\r\n") == text.len;
    json_t *value;
    r->failed |=
        json_decode(strbuf_view(&v->json), JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &value,
                    NULL, NULL) != WYRM_OK;
    const unsigned allowed = v->types & TYPES_STRING ? v->types & ~(unsigned)TYPES_STRING : TYPES_ANY;
    if (whole && value && TYPES_OF(value) & allowed) {
        strbuf_append(&r->output, v->json.data, v->json.len);
    } else {
        strbuf_putc(&r->output, '"');
        literal_escape(&r->output, text);
        strbuf_putc(&r->output, '"');
    }
    json_decref(value);
}

static bool step_value(wyrm_reply *r) {
    const finding f = find(r, false);
    const str text = take(r, f.start), end = take(r, f.len);
    if (r->value.types == TYPES_STRING) {
        literal_escape(&r->output, text);
        strbuf_puts(&r->output, f.found ? "\"" : "");
    } else {
        keep_value(r, text, false);
        /* A string inside an array or object may spell the closing tag. */
        if (f.found && !(r->value.types & TYPES_STRING) && r->literal.string_quote &&
            r->literal.closers.len) {
            keep_value(r, end, false);
            return true;
        }
        if (f.found)
            write_typed_value(r);
    }
    queue(r, WYRM_DELTA_ARGUMENTS);
    if (f.found)
        r->state = AT_KEY;
    return f.found;
}

static bool step_tail(wyrm_reply *r) {
    const finding f = find(r, true);
    if (f.pending)
        return false;
    r->used += f.len;
    r->state = IN_CONTENT;
    r->skips_space = !f.capture.len;
    if (f.capture.len)
        open_call(r, f.capture);
    return true;
}

static bool step(wyrm_reply *r) {
    static bool (*const steps[])(wyrm_reply *) = {
        [AT_START] = step_start,     [IN_REASONING] = step_reasoning, [IN_CONTENT] = step_content,
        [AT_KEY] = step_key,         [IN_VALUE] = step_value,         [AT_TAIL] = step_tail,
        [IN_LITERAL] = step_literal,
    };
    if (r->skips_space) {
        r->used += strspn(unread(r).ptr, " \t\r\n");
        r->skips_space = !unread(r).len;
    }
    return steps[r->state](r);
}

static void forget_what_was_taken(wyrm_reply *r) {
    if (r->n_taken == r->n_deltas) {
        r->n_taken = r->n_deltas = 0;
        strbuf_truncate(&r->output, 0);
    }
    if (!r->released)
        return;
    memmove(r->input.data, r->input.data + r->released, r->input.len - r->released);
    strbuf_truncate(&r->input, r->input.len - r->released);
    r->used -= r->released;
    r->released = 0;
}

wyrm_status reply_feed(wyrm_reply *reply, str text, bool last, stop_filter *stops, str *released,
                       wyrm_error *err) {
    forget_what_was_taken(reply);
    strbuf_append(&reply->input, text.ptr, text.len);
    reply->failed |= reply->input.failed;
    reply->stops = stops;
    reply->last = last;
    while (!reply->failed && !is_stopped(reply) && step(reply))
        continue;
    if (last)
        emit_answer(reply, str_of(""), true);
    if (reply->failed || reply->output.failed)
        return FAIL_MEMORY(err);
    reply->released = reply->used - (stops ? stop_filter_held(stops) : 0);
    *released = (str){strbuf_view(&reply->input).ptr, reply->released};
    return WYRM_OK;
}

wyrm_status wyrm_reply_feed(wyrm_reply *reply, const char *text, size_t length, wyrm_error *err) {
    return reply_feed(reply, (str){text, length}, reply->last, NULL, &(str){0}, err);
}

wyrm_status wyrm_reply_finish(wyrm_reply *reply, wyrm_error *err) {
    return reply->last ? WYRM_OK : reply_feed(reply, str_of(""), true, NULL, &(str){0}, err);
}

bool wyrm_reply_next(wyrm_reply *reply, wyrm_delta *delta) {
    if (reply->n_taken == reply->n_deltas)
        return false;
    const size_t start = reply->n_taken ? reply->deltas[reply->n_taken - 1].end : 0;
    const queued_delta *next = &reply->deltas[reply->n_taken++];
    *delta = (wyrm_delta){next->kind, next->call, reply->output.data + start, next->end - start};
    return true;
}

const char *wyrm_reply_reasoning_end(const wyrm_reply *reply) {
    const bool inside =
        reply->state == IN_REASONING || (reply->state == AT_START && reply->prompt->in_reasoning);
    return inside ? reply->prompt->reasoning->padded_close : NULL;
}

bool wyrm_reply_in_call(const wyrm_reply *reply) {
    return reply->state == AT_KEY || reply->state == IN_VALUE || reply->state == IN_LITERAL;
}

static bool compile_patterns(wyrm_reply *r) {
    const chat_prompt *prompt = r->prompt;
    const call_format *calls = prompt->calls;
    const char *marker = prompt->schemas && calls->marker ? calls->marker : prompt->reasoning->close;
    char start[64], reasoning[128], content[512];
    snprintf(start, sizeof start, "\\s{0,64}+\\Q%s\\E", prompt->reasoning->open);
    snprintf(reasoning, sizeof reasoning, "\\s{0,64}+(?:\\Q%s\\E|(?=\\Q%s\\E))", prompt->reasoning->close,
             marker);
    snprintf(content, sizeof content, "\\s{0,64}+%s", calls->head);
    const char *sources[IN_LITERAL] = {
        [AT_START] = start,    [IN_REASONING] = reasoning,    [IN_CONTENT] = content,
        [AT_KEY] = calls->key, [IN_VALUE] = calls->value_end, [AT_TAIL] = calls->tail,
    };
    for (int i = 0; i < IN_LITERAL; i++) {
        int code;
        PCRE2_SIZE offset;
        if (sources[i] && !(r->patterns[i] = pcre2_compile((PCRE2_SPTR)sources[i], PCRE2_ZERO_TERMINATED, 0,
                                                           &code, &offset, NULL)))
            return false;
    }
    r->match = pcre2_match_data_create(2, NULL);
    return r->match != NULL;
}

wyrm_status wyrm_reply_new(const wyrm_prompt *prompt, wyrm_reply **reply, wyrm_error *err) {
    const chat_prompt *p = (const chat_prompt *)prompt;
    wyrm_reply *r = *reply = calloc(1, sizeof *r);
    if (!r)
        return FAIL_MEMORY(err);
    r->prompt = p;
    r->literal.quote = p->calls->quote;
    r->state = !p->continues ? AT_START : p->in_reasoning ? IN_REASONING : IN_CONTENT;
    r->skips_space = !p->continues && p->splits_reasoning && (p->in_reasoning || p->after_reasoning);
    if (compile_patterns(r))
        return WYRM_OK;
    wyrm_reply_free(r);
    *reply = NULL;
    return FAIL_MEMORY(err);
}

void wyrm_reply_free(wyrm_reply *reply) {
    if (!reply)
        return;
    for (int i = 0; i < IN_LITERAL; i++)
        pcre2_code_free(reply->patterns[i]);
    pcre2_match_data_free(reply->match);
    strbuf_free(&reply->input);
    strbuf_free(&reply->literal.closers);
    strbuf_free(&reply->value.text);
    strbuf_free(&reply->value.json);
    strbuf_free(&reply->output);
    free(reply->deltas);
    free(reply);
}

/* The reply parser. Each state looks for one pattern; PCRE2's partial matching says when the text so far
 * might still become a match, and only that much is held back. */
#include "text/chat/reply.h"

#include "base/util.h"
#include "text/chat/chat.h"
#include "text/chat/tagged.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum reply_state {
    AT_START,     /* reasoning may open */
    IN_REASONING, /* until it closes or a call begins */
    IN_CONTENT,   /* until a call's head */
    AT_KEY,       /* of a tagged argument */
    IN_VALUE,     /* of a tagged argument */
    IN_CDATA,     /* the same, where XML's wrapping has opened */
    AT_TAIL,      /* of a call */
    IN_LITERAL,   /* arguments that are one value; the only state without a pattern */
} reply_state;

typedef struct queued_delta {
    wyrm_delta_kind kind;
    int call;
    size_t end; /* in `output`; it starts where the one before ends */
} queued_delta;

struct wyrm_reply {
    const chat_prompt *prompt;
    pcre2_code *patterns[IN_LITERAL];
    pcre2_match_data *match;

    reply_state state;
    strbuf input;
    size_t used, released; /* of the input; they differ by what `stops` holds back */
    stop_filter *stops;    /* or NULL */
    reply_ending ending;
    bool skips_space, failed;
    strbuf answer; /* kept if there is a response schema to check it against */

    int n_calls;
    strbuf arguments; /* of the open call, as JSON */
    size_t n_sent;    /* of their bytes */
    json_t *strict;   /* the schema to check them against, or NULL */
    literal_reader literal;
    tagged_reader tagged;
    wyrm_error broken; /* about the first call that failed that check */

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
    if (r->prompt->response_schema)
        strbuf_append(&r->answer, text.ptr, text.len);
    emit(r, WYRM_DELTA_CONTENT, text);
}

static void emit_arguments(wyrm_reply *r) {
    const size_t settled = tagged_settled(&r->tagged, &r->arguments);
    r->failed |= r->arguments.failed;
    if (!r->failed)
        emit(r, WYRM_DELTA_ARGUMENTS, (str){strbuf_view(&r->arguments).ptr + r->n_sent, settled - r->n_sent});
    r->n_sent = settled;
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
    /* Arguments that end where a key might come are never closed, so that they do not look whole. */
    const bool partial = r->ending == REPLY_GOES_ON || r->state == AT_KEY;
    if (!text.len && partial)
        return (finding){.pending = true};
    const uint32_t options = (anchored ? PCRE2_ANCHORED : 0) | (partial                  ? PCRE2_PARTIAL_HARD
                                                                : r->ending == REPLY_CUT ? PCRE2_NOTEOL
                                                                                         : 0);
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

static void close_arguments(wyrm_reply *r) {
    emit_arguments(r);
    if (r->strict && r->broken.status == WYRM_OK && !r->failed)
        r->failed = schema_check_text(r->strict, strbuf_view(&r->arguments), &r->broken) == WYRM_ERR_MEMORY;
    r->state = AT_TAIL;
}

static void open_call(wyrm_reply *r, str name) {
    r->n_calls++;
    r->strict = json_object_getn(r->prompt->strict, name.ptr, name.len);
    strbuf_truncate(&r->arguments, 0);
    r->n_sent = 0;
    emit(r, WYRM_DELTA_CALL, name);
    if (r->prompt->calls->values == VALUES_TAGGED) {
        tagged_open(&r->tagged, json_object_getn(r->prompt->schemas, name.ptr, name.len), &r->arguments);
        emit_arguments(r);
        r->state = AT_KEY;
    } else if (*unread(r).ptr == '}') {
        strbuf_puts(&r->arguments, "{}");
        close_arguments(r);
    } else {
        literal_restart(&r->literal);
        r->state = IN_LITERAL;
    }
}

static bool has_call_marker(const wyrm_reply *r, str text) {
    const char *marker = r->prompt->calls->marker;
    return marker && memmem(text.ptr, text.len, marker, strlen(marker));
}

/* After a marker, an undeclared name is taken for a call only where the grammar would have held one. */
static bool is_call(const wyrm_reply *r, finding f) {
    const str name = f.capture;
    if (!name.len || json_object_getn(r->prompt->schemas, name.ptr, name.len))
        return name.len;
    return has_call_marker(r, (str){unread(r).ptr + f.start, f.len}) && !isspace((uint8_t)name.ptr[-1]) &&
           (uint8_t)*name.ptr < 0x80 && (isalnum((uint8_t)*name.ptr) || *name.ptr == '_');
}

static bool step_reasoning(wyrm_reply *r) {
    const finding f = find(r, false);
    const bool calls = is_call(r, f), mentions = f.capture.len && !calls;
    emit(r, WYRM_DELTA_REASONING, take(r, mentions ? f.start + f.len : f.start));
    if (calls)
        r->state = IN_CONTENT;
    else if (f.found && !mentions)
        pass_reasoning_marker(r, f.len, IN_CONTENT);
    return f.found;
}

static bool step_content(wyrm_reply *r) {
    const chat_prompt *prompt = r->prompt;
    /* Under a response format, whatever follows the answer's first byte is part of its JSON. */
    const bool may_call = prompt->schemas && (prompt->parallel_calls || !r->n_calls) && !r->answer.len;
    const finding f = may_call ? find(r, prompt->response_schema) : (finding){.start = unread(r).len};
    if (r->ending == REPLY_CUT && may_call && !f.found && has_call_marker(r, unread(r)))
        return false; /* only a head that was cut short is held back, and that is neither text nor a call */
    const bool calls = is_call(r, f);
    emit_answer(r, take(r, calls ? f.start : f.start + f.len), calls);
    if (calls && !is_stopped(r)) {
        r->used += f.len;
        open_call(r, f.capture);
    }
    return f.found;
}

static bool step_literal(wyrm_reply *r) {
    r->used += literal_read(&r->literal, unread(r), r->ending != REPLY_GOES_ON, &r->arguments);
    emit_arguments(r);
    if (r->literal.done)
        close_arguments(r);
    return r->literal.done;
}

static bool step_key(wyrm_reply *r) {
    const finding f = find(r, true);
    if (f.pending)
        return false;
    if (!f.found) {
        tagged_close(&r->tagged, &r->arguments);
        close_arguments(r);
        return true;
    }
    tagged_key(&r->tagged, f.capture, &r->arguments);
    emit_arguments(r);
    r->state = take(r, f.len).ptr[f.len - 1] == '[' ? IN_CDATA : IN_VALUE;
    return true;
}

static bool step_value(wyrm_reply *r) {
    const finding f = find(r, false);
    tagged_text(&r->tagged, take(r, f.start), &r->arguments);
    const bool is_text = tagged_in_inner_string(&r->tagged) ||
                         (f.capture.len && !tagged_expects(&r->tagged, f.capture, &r->arguments));
    if (f.found && is_text) {
        tagged_text(&r->tagged, take(r, 1), &r->arguments);
    } else if (f.found) {
        r->used += f.len;
        tagged_end_value(&r->tagged, &r->arguments);
        r->state = AT_KEY;
    }
    emit_arguments(r);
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
        [AT_START] = step_start, [IN_REASONING] = step_reasoning, [IN_CONTENT] = step_content,
        [AT_KEY] = step_key,     [IN_VALUE] = step_value,         [IN_CDATA] = step_value,
        [AT_TAIL] = step_tail,   [IN_LITERAL] = step_literal,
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

wyrm_status reply_feed(wyrm_reply *reply, str text, reply_ending ending, stop_filter *stops, str *released,
                       wyrm_error *err) {
    forget_what_was_taken(reply);
    strbuf_append(&reply->input, text.ptr, text.len);
    reply->failed |= reply->input.failed;
    reply->stops = stops;
    reply->ending = ending;
    while (!reply->failed && !is_stopped(reply) && step(reply))
        continue;
    if (ending != REPLY_GOES_ON)
        emit_answer(reply, str_of(""), true);
    if (reply->failed || reply->output.failed || reply->answer.failed)
        return FAIL_MEMORY(err);
    reply->released = reply->used - (stops ? stop_filter_held(stops) : 0);
    *released = (str){strbuf_view(&reply->input).ptr, reply->released};
    return WYRM_OK;
}

wyrm_status wyrm_reply_feed(wyrm_reply *reply, const char *text, size_t length, wyrm_error *err) {
    return reply_feed(reply, (str){text, length}, reply->ending, NULL, &(str){0}, err);
}

wyrm_status wyrm_reply_finish(wyrm_reply *reply, wyrm_error *err) {
    return reply->ending != REPLY_GOES_ON ? WYRM_OK
                                          : reply_feed(reply, str_of(""), REPLY_CUT, NULL, &(str){0}, err);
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
    return reply->state == AT_KEY || reply->state == IN_VALUE || reply->state == IN_CDATA ||
           reply->state == IN_LITERAL;
}

wyrm_status wyrm_reply_check(const wyrm_reply *reply, wyrm_error *err) {
    if (reply->broken.status != WYRM_OK)
        return FAIL(err, reply->broken.status, "%s", reply->broken.message);
    if (!reply->prompt->response_schema || reply->n_calls)
        return WYRM_OK;
    return schema_check_text(reply->prompt->response_schema, strbuf_view(&reply->answer), err);
}

static bool compile_patterns(wyrm_reply *r) {
    const chat_prompt *prompt = r->prompt;
    const call_format *calls = prompt->calls;
    /* A grammar that holds from the start leaves reasoning free, so there a call is only a draft. */
    const bool call_ends_reasoning = prompt->schemas && calls->marker && !prompt->constrained;
    char start[64], reasoning[640], content[512];
    snprintf(start, sizeof start, "\\s{0,64}+\\Q%s\\E", prompt->reasoning->open);
    if (call_ends_reasoning)
        snprintf(reasoning, sizeof reasoning, "\\s{0,64}+(?:\\Q%s\\E|(?=\\Q%s\\E)%s)",
                 prompt->reasoning->close, calls->marker, calls->head);
    else
        snprintf(reasoning, sizeof reasoning, "\\s{0,64}+\\Q%s\\E", prompt->reasoning->close);
    snprintf(content, sizeof content, "\\s{0,64}+%s", calls->head);
    const char *sources[IN_LITERAL] = {
        [AT_START] = start,
        [IN_REASONING] = reasoning,
        [IN_CONTENT] = content,
        [AT_KEY] = calls->key,
        [IN_VALUE] = calls->value_end,
        [AT_TAIL] = calls->tail,
        [IN_CDATA] = calls->takes_cdata ? "]]></param>" : NULL,
    };
    for (int i = 0; i < IN_LITERAL; i++) {
        int code;
        PCRE2_SIZE offset;
        if (sources[i] && !(r->patterns[i] = pcre2_compile((PCRE2_SPTR)sources[i], PCRE2_ZERO_TERMINATED,
                                                           PCRE2_DOLLAR_ENDONLY, &code, &offset, NULL)))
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
    tagged_free(&reply->tagged);
    strbuf_free(&reply->answer);
    strbuf_free(&reply->arguments);
    strbuf_free(&reply->output);
    free(reply->deltas);
    free(reply);
}

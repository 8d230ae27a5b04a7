/* A byte that chooses the call format and the request, and then a model's reply. However the reply is cut up
 * it must parse alike. */
#include "base/utf8.h"
#include "fuzz/support.h"

enum { MAX_PROMPTS = 64 };

static wyrm_vocab *vocab;
static wyrm_chat *chats[MAX_PROMPTS];
static wyrm_prompt *prompts[MAX_PROMPTS];
static unsigned n_prompts;

void fuzz_prepare(void) {
    MUST(wyrm_vocab_open(fuzz_fixture("chat.gguf"), &vocab, &fuzz_error));
    json_t *cases = json_load_file(fuzz_fixture("replies.json"), 0, NULL);
    for (; n_prompts < MIN(json_array_size(cases), MAX_PROMPTS); n_prompts++) {
        const char *source, *request;
        REQUIRE(json_unpack(json_array_get(cases, n_prompts), "[ss]", &source, &request) == 0);
        MUST(wyrm_chat_new(vocab, source, &chats[n_prompts], &fuzz_error));
        MUST(wyrm_chat_prompt(chats[n_prompts], request, strlen(request), &prompts[n_prompts], &fuzz_error));
    }
    REQUIRE(n_prompts);
    json_decref(cases);
}

typedef struct parsed {
    strbuf runs; /* neighbouring deltas of one kind are joined */
    wyrm_delta_kind kind;
    int calls;
    bool whole_characters;
} parsed;

static void drain(wyrm_reply *reply, parsed *p) {
    for (wyrm_delta delta; wyrm_reply_next(reply, &delta); p->kind = delta.kind) {
        p->calls += delta.kind == WYRM_DELTA_CALL;
        REQUIRE(delta.kind < WYRM_DELTA_CALL || delta.call == p->calls - 1);
        REQUIRE(!p->whole_characters || utf8_valid_prefix(delta.text, delta.length) == delta.length);
        if (delta.kind != p->kind || delta.kind == WYRM_DELTA_CALL)
            strbuf_printf(&p->runs, "\x1e%d", delta.kind);
        strbuf_append(&p->runs, delta.text, delta.length);
    }
}

/* Feeds pieces of at most `most` bytes, rounded up to whole characters. */
static strbuf parse(const wyrm_prompt *prompt, str text, int most) {
    parsed p = {.whole_characters = utf8_valid_prefix(text.ptr, text.len) == text.len};
    uint64_t random = text.len;
    wyrm_reply *reply;
    MUST(wyrm_reply_new(prompt, &reply, &fuzz_error));
    for (size_t at = 0, length; at < text.len; at += length) {
        length = most ? 1 + (size_t)random_below(&random, most) : text.len;
        length = MIN(length, text.len - at);
        while (p.whole_characters && utf8_unfinished_tail(text.ptr + at, length))
            length++;
        MUST(wyrm_reply_feed(reply, text.ptr + at, length, &fuzz_error));
        drain(reply, &p);
    }
    MUST(wyrm_reply_finish(reply, &fuzz_error));
    drain(reply, &p);
    wyrm_reply_free(reply);
    return p.runs;
}

void fuzz_one(str input) {
    const wyrm_prompt *prompt = prompts[fuzz_take_byte(&input) % n_prompts];
    strbuf whole = parse(prompt, input, 0), streamed = parse(prompt, input, input.len % 2 ? 1 : 9);
    REQUIRE(str_equal(strbuf_view(&whole), strbuf_view(&streamed)));
    strbuf_free(&whole);
    strbuf_free(&streamed);
}

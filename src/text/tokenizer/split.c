#include "text/tokenizer/split.h"

#include "base/utf8.h"
#include "base/util.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

/* Unicode's White_Space, spelled out because PCRE2's \s also takes U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define SPACES "[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+"
#define LINES_OR_SPACES "[" SPACE "]*[\\r\\n]+|" SPACES
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^" SPACE "\\p{L}\\p{N}]+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|" SPACES
#define WORDS(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" LINES_OR_SPACES
#define WORDS_WITH_MARKS                                                                     \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^" SPACE "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" \
                "|" LINES_OR_SPACES
#define CASED_WORDS(ending, digits)                                                            \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits "|" SYMBOLS \
               "[\\r\\n/]*|" LINES_OR_SPACES

/* Tiny Aya's \d{1,3}(?=(?:\d{3})*\b), which groups digits from the right. As written there it is quadratic,
 * so only a run's first group looks ahead. The class is what \b takes for a word in Oniguruma. */
#define THOUSANDS                                                                        \
    "\\G(?<=\\d)\\d{3}|(?<!\\d)\\d{1,3}(?=(?:\\d{3})*+"                                  \
    "(?![\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\xB2\\xB3\\xB9\\xBC-\\xBE\\x{24B6}-\\x{24E9}" \
    "\\x{1F130}-\\x{1F149}\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}]))"
#define HAN_AND_KANA "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+"
#define SPARK_WORDS                                                           \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| " \
    "?[\\p{P}\\p{S}]+|[\\r\\n]|" SPACES

static const split_rule RULES[] = {
    {" llama-bpe llama3 llama-v3 lfm2 falcon3 falcon-h1 midm-2.0 ", {WORDS("\\p{N}{1,3}")}, true, true},
    {" smaug-bpe dbrx chatglm-bpe ", {WORDS("\\p{N}{1,3}")}, false, false},
    {" glm4 glm5 ", {WORDS("\\p{N}{1,3}")}, true, false},
    {" minicpm5 ", {"\\p{N}{1,3}", WORDS("\\p{N}+")}, true, false},
    {" qwen2 deepseek-r1-qwen kormo megrez stablelm2 hunyuan solar-open grok-2 bailingmoe bailingmoe2 ",
     {WORDS("\\p{N}")},
     false,
     false},
    {" qwen35 ", {WORDS_WITH_MARKS}, false, false},
    {" smollm starcoder refact command-r codeshell exaone minerva-7b ", {"\\p{N}", GPT2}, false, false},
    {" gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion granite-docling ",
     {GPT2},
     false,
     false},
    {" tekken pixtral ", {CASED_WORDS("", "\\p{N}")}, true, true},
    {" gpt-4o llama4 kanana2 minimax-m2 ", {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}, false, false},
    {" tiny_aya cohere2moe ", {THOUSANDS, CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}, false, false},
    {" spark2_5 ", {"\\p{N}{1,3}", HAN_AND_KANA, SPARK_WORDS, "\\p{N}"}, false, false},
    {" falcon ", {"[\\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"}, false, false},
    {" default ", {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}, false, false},
};

const split_rule *split_rule_find(str name) {
    for (size_t i = 0; i < COUNT_OF(RULES); i++)
        for (const char *at = RULES[i].names + 1; *at; at += strcspn(at, " ") + 1)
            if (str_equal(name, (str){at, strcspn(at, " ")}))
                return &RULES[i];
    return NULL;
}

struct splitter {
    pcre2_code *stages[SPLIT_MAX_STAGES];
    int n_stages;
    pcre2_match_context *limits;
};

static wyrm_status regex_fail(wyrm_error *err, int code) {
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY)
        return FAIL_MEMORY(err);
    PCRE2_UCHAR reason[128] = "";
    pcre2_get_error_message(code, reason, sizeof reason);
    return FAIL(err, WYRM_ERR_UNSUPPORTED,
                "the tokenizer's pattern failed: %s; check that PCRE2 has Unicode support",
                (const char *)reason);
}

static wyrm_status compile_stages(splitter *s, const split_rule *rule, wyrm_error *err) {
    s->limits = pcre2_match_context_create(NULL);
    if (!s->limits)
        return FAIL_MEMORY(err);
    /* The patterns are linear, but one long run of spaces would pass the default limit. */
    pcre2_set_match_limit(s->limits, UINT32_MAX);
    for (; s->n_stages < SPLIT_MAX_STAGES && rule->patterns[s->n_stages]; s->n_stages++) {
        int code;
        PCRE2_SIZE offset;
        s->stages[s->n_stages] = pcre2_compile((PCRE2_SPTR)rule->patterns[s->n_stages], PCRE2_ZERO_TERMINATED,
                                               PCRE2_UTF | PCRE2_UCP, &code, &offset, NULL);
        if (!s->stages[s->n_stages])
            return regex_fail(err, code);
        /* Where the system forbids generated code, PCRE2 interprets instead. */
        pcre2_jit_compile(s->stages[s->n_stages], PCRE2_JIT_COMPLETE);
    }
    return WYRM_OK;
}

wyrm_status splitter_new(const split_rule *rule, splitter **result, wyrm_error *err) {
    splitter *s = calloc(1, sizeof *s);
    const wyrm_status status = s ? compile_stages(s, rule, err) : FAIL_MEMORY(err);
    if (status == WYRM_OK)
        *result = s;
    else
        splitter_free(s);
    return status;
}

void splitter_free(splitter *s) {
    if (!s)
        return;
    for (int i = 0; i < s->n_stages; i++)
        pcre2_code_free(s->stages[i]);
    pcre2_match_context_free(s->limits);
    free(s);
}

typedef struct split_job {
    const splitter *splitter;
    pcre2_match_data *match;
    split_piece_fn *fn;
    void *user;
    wyrm_error *err;
} split_job;

/* Both the matches and the gaps between them go on to the next stage. No pattern matches nothing. */
static wyrm_status split_valid(const split_job *job, int stage, str text) {
    if (stage == job->splitter->n_stages)
        return text.len ? job->fn(job->user, text) : WYRM_OK;
    for (size_t at = 0; at < text.len;) {
        const int found = pcre2_match(job->splitter->stages[stage], (PCRE2_SPTR)text.ptr, text.len, at,
                                      PCRE2_NO_UTF_CHECK, job->match, job->splitter->limits);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return regex_fail(job->err, found);
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(job->match);
        const size_t start = found < 0 ? text.len : span[0], end = found < 0 ? text.len : span[1];
        TRY(split_valid(job, stage + 1, (str){text.ptr + at, start - at}));
        TRY(split_valid(job, stage + 1, (str){text.ptr + start, end - start}));
        at = end;
    }
    return WYRM_OK;
}

static wyrm_status split_any(const split_job *job, str text) {
    for (size_t at = 0; at < text.len;) {
        const size_t valid = utf8_valid_prefix(text.ptr + at, text.len - at);
        TRY(split_valid(job, 0, (str){text.ptr + at, valid}));
        const size_t stray = at += valid;
        for (uint32_t code; at < text.len && utf8_decode(text.ptr + at, text.len - at, &code) <= 0;)
            at++;
        if (at > stray)
            TRY(job->fn(job->user, (str){text.ptr + stray, at - stray}));
    }
    return WYRM_OK;
}

wyrm_status splitter_run(const splitter *s, str text, split_piece_fn *fn, void *user, wyrm_error *err) {
    const split_job job = {s, pcre2_match_data_create(1, NULL), fn, user, err};
    const wyrm_status status = job.match ? split_any(&job, text) : FAIL_MEMORY(err);
    pcre2_match_data_free(job.match);
    return status;
}

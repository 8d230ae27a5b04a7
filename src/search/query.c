/* A search ranks passages by meaning and by keyword, and fuses the two by the reciprocals of their ranks. */
#include "base/log.h"
#include "base/util.h"
#include "search/index.h"

#include <ctype.h>
#include <stdlib.h>

enum { QUESTION_BYTES = 2000, MOST_WORDS = 32, WORD_BYTES = 100 };

/* The usual constant is 60. A small one lets the best of either ranking through, such as the only passage
 * that has a part number. */
static const char search[] =
    "WITH by_meaning AS MATERIALIZED"
    " (SELECT id, similarity(vector, ?1) AS score FROM vectors ORDER BY score DESC, id LIMIT ?3),"
    " by_keyword AS MATERIALIZED"
    " (SELECT rowid AS id, bm25(words) AS score FROM words WHERE words MATCH ?2 ORDER BY score, id LIMIT ?3),"
    " ranks AS (SELECT id, rank() OVER (ORDER BY score DESC) AS place FROM by_meaning"
    " UNION ALL SELECT id, rank() OVER (ORDER BY score) FROM by_keyword)"
    " SELECT name, text, page, first_line, last_line, checksum"
    " FROM (SELECT id, sum(1.0 / (2 + place)) AS score FROM ranks GROUP BY id) AS fused"
    " LEFT JOIN passages ON passages.id = fused.id LEFT JOIN files ON files.id = file"
    " ORDER BY score DESC, name, passages.id LIMIT ?3";

/* These match most passages, which takes time and tells nothing. */
static const char common_words[] =
    " a about an and any are as at be been but by can could d did do does for from had has have how i if in "
    "is"
    " it its ll m me my of on or our re s should so t tell than that the their them then there these they "
    "this"
    " to us ve was we were what when where which who why will with would you your ";

static bool is_punctuation(char c) {
    return (unsigned char)c < 0x80 && !isalnum((unsigned char)c);
}

/* In quotes, a word is never FTS5's syntax, and one such as "X-200" must match as a phrase. */
static bool add_word(str word, strbuf *match) {
    while (word.len && is_punctuation(*word.ptr))
        word = (str){word.ptr + 1, word.len - 1};
    while (word.len && is_punctuation(word.ptr[word.len - 1]))
        word.len--;
    if (!word.len || word.len > WORD_BYTES)
        return false;
    char spelt[WORD_BYTES + 3] = " ";
    for (size_t i = 0; i < word.len; i++)
        spelt[i + 1] = (char)(word.ptr[i] >= 'A' && word.ptr[i] <= 'Z' ? word.ptr[i] | 0x20 : word.ptr[i]);
    spelt[word.len + 1] = ' ';
    if (strstr(common_words, spelt) || strstr(strbuf_view(match).ptr, spelt))
        return false;
    strbuf_printf(match, " OR \"%s\"", spelt);
    return true;
}

/* How many bytes that part words end at `end`. The curly apostrophe is what a phone's keyboard types. */
static size_t separator_before(str text, size_t end) {
    const char last = text.ptr[end - 1];
    if ((unsigned char)last <= ' ' || last == '"' || last == '\'')
        return 1;
    return end >= 3 && memcmp(text.ptr + end - 3, "\xE2\x80\x99", 3) == 0 ? 3 : 0;
}

static void write_keywords(str question, strbuf *match) {
    strbuf_puts(match, "\"\""); /* which matches nothing */
    for (size_t end = question.len, n_words = 0; end > 0 && n_words < MOST_WORDS;) {
        size_t start = end;
        while (start > 0 && !separator_before(question, start))
            start--;
        n_words += add_word((str){question.ptr + start, end - start}, match);
        end = start ? start - separator_before(question, start) : 0;
    }
}

static str last_bytes(str text, size_t most) {
    size_t start = text.len - MIN(most, text.len);
    while (character_start(text, start) != start)
        start++;
    return (str){text.ptr + start, text.len - start};
}

/* A long message is mostly material, with the question at its end. */
static wyrm_status embed_question(searcher *s, str question, float *vector, wyrm_error *err) {
    for (size_t fits = question.len, tried = SIZE_MAX; fits < tried; tried = question.len) {
        question = last_bytes(question, fits);
        TRY(searcher_measure(s, TEXT_QUESTION, question, &fits, err));
    }
    wyrm_tokens tokens = {0};
    wyrm_status status = searcher_tokenize(s, TEXT_QUESTION, str_of(""), question, &tokens, err);
    if (status == WYRM_OK)
        status = searcher_embed(s, &(wyrm_passage){.length = tokens.count, .tokens = tokens.ids}, 1, 1,
                                vector, err);
    wyrm_tokens_free(&tokens);
    return status;
}

typedef struct collector {
    database *d;
    hit_list *hits;
} collector;

static wyrm_status take_hit(void *user, sqlite3_stmt *row, wyrm_error *err) {
    const collector *c = user;
    hit_list *hits = c->hits;
    const str name = column_str(row, 0), text = column_str(row, 1);
    if (sqlite3_column_int64(row, 5) != passage_checksum(name, text))
        return database_fail_damaged(c->d, err);
    const hit h = {{arena_string(&hits->memory, name.ptr, name.len), name.len},
                   {arena_string(&hits->memory, text.ptr, text.len), text.len},
                   {sqlite3_column_int(row, 2), sqlite3_column_int(row, 3), sqlite3_column_int(row, 4)}};
    if (!h.name.ptr || !h.text.ptr)
        return FAIL_MEMORY(err);
    hits->items[hits->count++] = h;
    return WYRM_OK;
}

wyrm_status index_query(database *d, searcher *s, str question, hit_list *hits, wyrm_error *err) {
    const double started = clock_seconds();
    question = last_bytes(question, QUESTION_BYTES);
    hits->count = 0;
    const size_t size = vector_bytes(s->dimensions);
    float *vector = ARENA_NEW(&hits->memory, float, s->dimensions);
    char *packed = ARENA_NEW(&hits->memory, char, size);
    TRY(vector && packed ? embed_question(s, question, vector, err) : FAIL_MEMORY(err));
    vector_pack(vector, s->dimensions, packed);
    strbuf match = {0};
    write_keywords(question, &match);
    const wyrm_status status =
        match.failed ? FAIL_MEMORY(err)
                     : database_each(d, take_hit, &(collector){d, hits}, err, search, "bti",
                                     (str){packed, size}, strbuf_view(&match), (int64_t)MOST_HITS);
    strbuf_free(&match);
    LOG_DEBUG("the search took %.1f ms", (clock_seconds() - started) * 1e3);
    return status;
}

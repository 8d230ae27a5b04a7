/* Text to tokens and back. Include <wyrm.h>, not this file. */
#ifndef WYRM_VOCAB_H
#define WYRM_VOCAB_H

#include "core.h"

typedef struct wyrm_vocab wyrm_vocab;

/* Reads only the tokenizer, so any architecture will do, and so will a file without weights. */
WYRM_API wyrm_status wyrm_vocab_open(const char *path, wyrm_vocab **vocab, wyrm_error *err);
WYRM_API void wyrm_vocab_close(wyrm_vocab *vocab);

WYRM_API int wyrm_vocab_size(const wyrm_vocab *vocab);
WYRM_API wyrm_token wyrm_vocab_bos(const wyrm_vocab *vocab); /* or WYRM_NO_TOKEN */
WYRM_API wyrm_token wyrm_vocab_eos(const wyrm_vocab *vocab); /* or WYRM_NO_TOKEN */
WYRM_API bool wyrm_vocab_adds_bos(const wyrm_vocab *vocab);
/* The token whose spelling in the file is exactly `text`, or WYRM_NO_TOKEN. */
WYRM_API wyrm_token wyrm_vocab_find(const wyrm_vocab *vocab, const char *text);

/* The markers of a fill-in-the-middle prompt. The last three end generation. */
typedef enum wyrm_infill_marker {
    WYRM_INFILL_PREFIX,
    WYRM_INFILL_SUFFIX,
    WYRM_INFILL_MIDDLE,
    WYRM_INFILL_PAD,
    WYRM_INFILL_REPOSITORY,
    WYRM_INFILL_SEPARATOR,
} wyrm_infill_marker;

/* WYRM_NO_TOKEN if the model lacks it. */
WYRM_API wyrm_token wyrm_vocab_infill(const wyrm_vocab *vocab, wyrm_infill_marker marker);

WYRM_API bool wyrm_token_ends_generation(const wyrm_vocab *vocab, wyrm_token token);
WYRM_API bool wyrm_token_is_control(const wyrm_vocab *vocab, wyrm_token token);
/* The bytes that a token stands for (a control token's spelling), owned by the vocabulary. They may end
 * inside a UTF-8 character: see wyrm_decoder. */
WYRM_API const char *wyrm_token_text(const wyrm_vocab *vocab, wyrm_token token, size_t *length);

/* A growing list. Start from {0}. */
typedef struct wyrm_tokens {
    wyrm_token *ids;
    size_t count, capacity;
} wyrm_tokens;

WYRM_API wyrm_status wyrm_tokens_append(wyrm_tokens *tokens, const wyrm_token *ids, size_t count,
                                        wyrm_error *err);
WYRM_API void wyrm_tokens_free(wyrm_tokens *tokens);

enum {
    WYRM_TOKENIZE_BOS = 1,     /* begin with BOS if the model expects it, and never twice */
    WYRM_TOKENIZE_SPECIAL = 2, /* text that spells a control token becomes that token */
    WYRM_TOKENIZE_EOS = 4,     /* end with EOS if the model expects it, as one that embeds may */
};

/* Appends the tokens of `text`, which may hold any bytes. */
WYRM_API wyrm_status wyrm_tokenize(const wyrm_vocab *vocab, const char *text, size_t length, unsigned flags,
                                   wyrm_tokens *tokens, wyrm_error *err);

typedef struct wyrm_range {
    size_t start, end; /* bytes */
} wyrm_range;

/* As wyrm_tokenize, except that no control token is read from text that overlaps one of `plain`, which
 * are ascending and disjoint. This keeps what a user wrote as text inside a rendered template. */
WYRM_API wyrm_status wyrm_tokenize_guarded(const wyrm_vocab *vocab, const char *text, size_t length,
                                           unsigned flags, const wyrm_range *plain, size_t n_plain,
                                           wyrm_tokens *tokens, wyrm_error *err);

/* Turns a stream of tokens into text, holding back the bytes of an unfinished UTF-8 character. */
typedef struct wyrm_decoder wyrm_decoder;

enum {
    WYRM_DECODE_SPECIAL = 1, /* spell control tokens out instead of dropping them */
    WYRM_DECODE_START = 2,   /* the tokens begin a text: drop the space that SentencePiece put in front */
};

WYRM_API wyrm_status wyrm_decoder_new(const wyrm_vocab *vocab, unsigned flags, wyrm_decoder **decoder,
                                      wyrm_error *err);
WYRM_API void wyrm_decoder_free(wyrm_decoder *decoder);
/* The text that `token` completes, valid until the next call. WYRM_NO_TOKEN releases what is held back.
 * Bytes that can never be UTF-8 pass through unchanged. */
WYRM_API const char *wyrm_decode(wyrm_decoder *decoder, wyrm_token token, size_t *length);

#endif

/* The inside of a vocabulary. */
#ifndef TEXT_TOKENIZER_VOCAB_H
#define TEXT_TOKENIZER_VOCAB_H

#include "text/tokenizer/special.h"
#include "text/tokenizer/split.h"
#include "text/tokenizer/string_index.h"
#include "text/tokenizer/trie.h"

typedef enum vocab_model {
    VOCAB_SENTENCEPIECE, /* joins characters by the score of the result */
    VOCAB_BYTE_BPE,      /* joins bytes by the rank of the pair, within the pieces of a pattern */
    VOCAB_GEMMA4,        /* joins characters by the rank of the pair, within lines */
    VOCAB_WORDPIECE,     /* takes the longest pieces of each word */
} vocab_model;

/* As numbered in tokenizer.ggml.token_type. */
typedef enum token_kind {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
} token_kind;

enum {
    TOKEN_ENDS = 1,
    TOKEN_SUPPRESSED = 2,
    /* Of special tokens, as in tokenizer.json. */
    TOKEN_LSTRIP = 4,       /* swallows the whitespace before it */
    TOKEN_RSTRIP = 8,       /* and after it */
    TOKEN_SINGLE_WORD = 16, /* is not found within a word */
    TOKEN_NORMALIZED = 32,  /* is looked for after the others, in the normalised text */
    TOKEN_MERGEABLE = 64,   /* is also an ordinary token, which merging may make */
};

/* Where SentencePiece puts a space in front, if it `adds_space`. */
typedef enum space_rule {
    SPACES_PLAIN,      /* before each stretch of text between special tokens */
    SPACES_NORMALIZED, /* likewise, but in the normalizer, which also marks every space */
    SPACES_FIRST,      /* before the first stretch, unless it has one */
    SPACES_ALWAYS,     /* before each stretch that has none */
} space_rule;

enum { VOCAB_INFILL_MARKERS = WYRM_INFILL_SEPARATOR + 1 };

struct wyrm_vocab {
    gguf *owned_file; /* NULL if the file is borrowed */
    vocab_model model;
    int size;
    string_index tokens, merges;
    const gguf_value *scores; /* NULL if absent */
    uint8_t *kinds, *flags;   /* [size] */
    char *text;               /* what each token stands for, terminated */
    uint32_t *text_starts;    /* [size + 1] */
    wyrm_token byte_tokens[256];
    wyrm_token bos, eos, infill[VOCAB_INFILL_MARKERS];
    wyrm_token separator; /* follows EOS between the texts of a pair, or WYRM_NO_TOKEN */
    wyrm_token unknown;   /* of VOCAB_WORDPIECE, as are the next two */
    bool lowers_case, strips_accents;
    int n_ending, n_suppressed;
    bool adds_bos, adds_eos, adds_space, whole_first, uses_nfc;
    /* Special tokens are taken from left to right, not longest first, and SentencePiece goes by merges. */
    bool has_hugging_face_rules;
    space_rule spaces;
    bool trims_after_special; /* Phi-3 drops the whitespace that follows */
    special_set specials, normalized_specials;
    splitter *splitter; /* of VOCAB_BYTE_BPE */
    token_index *index; /* see vocab_index */
};

/* Borrows `file`, which must outlive the vocabulary. Free it with wyrm_vocab_close. */
wyrm_status vocab_load(const gguf *file, wyrm_vocab **vocab, wyrm_error *err);

/* The part of vocab_load that finds which tokens begin, end and mark a text. */
wyrm_status vocab_assign_roles(wyrm_vocab *vocab, const gguf *file, wyrm_error *err);

static inline bool vocab_has(const wyrm_vocab *vocab, wyrm_token token) {
    return token >= 0 && token < vocab->size;
}

/* These take valid tokens only. */

static inline str vocab_text(const wyrm_vocab *vocab, wyrm_token token) {
    const uint32_t *start = &vocab->text_starts[token];
    return (str){vocab->text + start[0], start[1] - start[0] - 1};
}

static inline bool vocab_is_special(const wyrm_vocab *vocab, wyrm_token token) {
    return vocab->kinds[token] >= TOKEN_UNKNOWN && vocab->kinds[token] <= TOKEN_USER_DEFINED;
}

/* Whether generating the token adds to the text. */
static inline bool vocab_is_text(const wyrm_vocab *vocab, wyrm_token token) {
    return !wyrm_token_is_control(vocab, token) && !(vocab->flags[token] & TOKEN_ENDS) &&
           vocab_text(vocab, token).len > 0;
}

#endif

/* The text of every ordinary token as a tree, so that a grammar refuses all that share a prefix at once. */
#ifndef TEXT_TOKENIZER_TRIE_H
#define TEXT_TOKENIZER_TRIE_H

#include "wyrm/vocab.h"

/* Nodes are stored in preorder. Tokens with the same text are siblings. */
typedef struct trie_node {
    wyrm_token token; /* that ends here, or WYRM_NO_TOKEN */
    uint32_t after;   /* the first node outside this one's subtree */
    uint16_t depth;   /* bytes before this one */
    uint8_t byte;
} trie_node;

typedef struct token_trie {
    trie_node *nodes;
    size_t count;
} token_trie;

/* Not one that ends a string, escapes, or begins a marker or a call. */
static inline bool is_plain_character(uint32_t code) {
    return code >= ' ' && code != 0x7F && code != '"' && code != '\\' && code != '<' && code != '{' &&
           code != '[';
}

/* A plain token is up to this many whole, plain characters. Nearly all of a vocabulary is. */
enum { LONGEST_PLAIN = 16 };

typedef struct token_index {
    token_trie all, not_plain;
    uint32_t *plain; /* [LONGEST_PLAIN + 1][mask_words]: a bit for each plain token of at most n characters */
    size_t mask_words;
} token_index;

/* Built on first use, by whichever thread asks, and owned by the vocabulary. */
wyrm_status vocab_index(const wyrm_vocab *vocab, const token_index **index, wyrm_error *err);
/* Leaves it empty. */
void token_index_clear(token_index *index);

#endif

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

/* Built on first use, by whichever thread asks, and owned by the vocabulary. */
wyrm_status vocab_trie(const wyrm_vocab *vocab, const token_trie **trie, wyrm_error *err);

#endif

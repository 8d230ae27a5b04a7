/* A compiled grammar: a graph of nodes that match bytes and tokens, with a cycle for each recursive rule. */
#ifndef TEXT_GRAMMAR_GRAPH_H
#define TEXT_GRAMMAR_GRAPH_H

#include "text/tokenizer/vocab.h"
#include "wyrm/grammar.h"

#include <jansson.h>

typedef enum node_kind {
    NODE_NOTHING,     /* matches no text at all */
    NODE_EMPTY,       /* matches the empty text */
    NODE_BYTES,       /* one byte from `min` to `max` */
    NODE_TOKEN,       /* the token `min` */
    NODE_OTHER_TOKEN, /* any token but `min` */
    NODE_RELEASE,     /* a lazy grammar waits for a trigger again, unless another reading is still open */
    NODE_RULE,        /* `first` */
    NODE_REPEAT,      /* `first`, from `min` to `max` times */
    NODE_SEQUENCE,    /* `first`, then `second` */
    NODE_CHOICE,      /* `first` or `second` */
    NODE_ANY_ORDER,   /* `min` to `max` of the members from `first` on, with `second` between them */
    NODE_MEMBER,      /* `first`, `min` (0 or 1) to `max` (1 or more) times; `second` is the next, or empty */
} node_kind;

#define REPEAT_FOREVER UINT32_MAX

typedef struct graph_node {
    uint8_t kind;
    bool nullable;   /* it can match the empty text */
    bool productive; /* it can match some text, so entering it is no dead end */
    uint32_t first, second;
    uint32_t min, max;
} graph_node;

enum { THE_NOTHING, THE_EMPTY }; /* the first nodes of every graph */
enum { GRAPH_MAX_NODES = 1 << 20 };

/* Once `status` is set, adding a node gives THE_NOTHING, so one check at the end is enough. */
typedef struct graph {
    graph_node *nodes;
    size_t count, capacity;
    wyrm_status status; /* WYRM_ERR_MEMORY, or WYRM_ERR_ARGUMENT if it is too large */
} graph;

void graph_init(graph *g);
uint32_t graph_add(graph *g, graph_node node);

/* A sequence or choice that grows at its end. Start from {.kind = ...}. */
typedef struct node_list {
    node_kind kind;
    size_t count;
    uint32_t head, last_link;
} node_list;

void graph_append(graph *g, node_list *list, uint32_t item);
uint32_t graph_close(const node_list *list);

typedef struct code_range {
    uint32_t low, high;
} code_range;

/* Matches the UTF-8 of one character that is in `ranges`, or that is not. Sorts them. */
uint32_t graph_characters(graph *g, code_range *ranges, size_t count, bool negated);

/* Sets `nullable` and `productive`. `*looping` is a rule that may enter itself before it has matched
 * anything, or THE_NOTHING. Returns false if memory ran out. */
bool graph_analyse(graph *g, uint32_t *looping);

/* Parses and analyses GBNF into an initialised graph. */
wyrm_status gbnf_parse(const wyrm_vocab *vocab, str source, graph *g, uint32_t *root, wyrm_error *err);

enum { GRAMMAR_MAX_SOURCE_BYTES = 8 << 20, GRAMMAR_MAX_TRIGGER_BYTES = 4096 };

struct wyrm_grammar {
    const wyrm_vocab *vocab;
    const token_index *index;
    graph graph;
    uint32_t root;
    strbuf triggers;           /* each one terminated */
    json_t *schema;            /* that a whole match must satisfy too, or NULL */
    uint8_t byte_classes[256]; /* bytes that the grammar never tells apart share a number */
    int n_classes;
    uint8_t *named; /* [vocabulary]: user-defined tokens that a node names, and that are no longer text */
    wyrm_tokens specials; /* every token that may not be judged by its text alone */
};

#endif

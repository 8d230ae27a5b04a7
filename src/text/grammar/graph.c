#include "text/grammar/graph.h"

#include "base/memory.h"
#include "base/utf8.h"
#include "base/util.h"

#include <stdlib.h>

void graph_init(graph *g) {
    *g = (graph){0};
    graph_add(g, (graph_node){.kind = NODE_NOTHING});
    graph_add(g, (graph_node){.kind = NODE_EMPTY});
}

uint32_t graph_add(graph *g, graph_node node) {
    if (g->status == WYRM_OK && g->count == GRAPH_MAX_NODES)
        g->status = WYRM_ERR_ARGUMENT;
    if (g->status == WYRM_OK && !ARRAY_RESERVE(g->nodes, g->capacity, g->count + 1))
        g->status = WYRM_ERR_MEMORY;
    if (g->status != WYRM_OK)
        return THE_NOTHING;
    g->nodes[g->count] = node;
    return (uint32_t)g->count++;
}

/* Lists nest to the right, so that matching one item leaves a single node to remember. */
void graph_append(graph *g, node_list *list, uint32_t item) {
    if (g->status != WYRM_OK)
        return;
    if (list->count++ == 0) {
        list->head = item;
        return;
    }
    const uint32_t last = list->count == 2 ? list->head : g->nodes[list->last_link].second;
    const uint32_t link = graph_add(g, (graph_node){.kind = list->kind, .first = last, .second = item});
    if (list->count == 2)
        list->head = link;
    else
        g->nodes[list->last_link].second = link;
    list->last_link = link;
}

uint32_t graph_close(const node_list *list) {
    return list->count ? list->head : list->kind == NODE_SEQUENCE ? THE_EMPTY : THE_NOTHING;
}

/* Where to cut a range so that each part is a product of byte ranges: the last code of the first part. */
static uint32_t utf8_cut(uint32_t low, uint32_t high) {
    static const uint32_t EDGES[] = {0x7F, 0x7FF, 0xD7FF, 0xDFFF, 0xFFFF};
    for (size_t i = 0; i < COUNT_OF(EDGES); i++)
        if (low <= EDGES[i] && high > EDGES[i])
            return EDGES[i];
    for (uint32_t tail = 0x3F; low > 0x7F && (low | tail) != (high | tail); tail = tail << 6 | 0x3F) {
        if (low & tail)
            return low | tail;
        if ((high & tail) != tail)
            return (high & ~tail) - 1;
    }
    return high;
}

static void add_range(graph *g, node_list *choice, uint32_t low, uint32_t high) {
    if (low > high || (low >= 0xD800 && high <= 0xDFFF))
        return;
    const uint32_t cut = utf8_cut(low, high);
    if (cut < high) {
        add_range(g, choice, low, cut);
        add_range(g, choice, cut + 1, high);
        return;
    }
    char from[UTF8_MAX_BYTES], to[UTF8_MAX_BYTES];
    const size_t len = MIN(utf8_encode(low, from), utf8_encode(high, to));
    node_list bytes = {.kind = NODE_SEQUENCE};
    for (size_t i = 0; i < len; i++)
        graph_append(
            g, &bytes,
            graph_add(g, (graph_node){.kind = NODE_BYTES, .min = (uint8_t)from[i], .max = (uint8_t)to[i]}));
    graph_append(g, choice, graph_close(&bytes));
}

static int by_low(const void *a, const void *b) {
    return (int)((const code_range *)a)->low - (int)((const code_range *)b)->low;
}

uint32_t graph_characters(graph *g, code_range *ranges, size_t count, bool negated) {
    if (count)
        qsort(ranges, count, sizeof *ranges, by_low);
    node_list choice = {.kind = NODE_CHOICE};
    uint32_t next = 0; /* the first code past the ranges so far */
    for (size_t i = 0; i < count; i++) {
        if (!negated)
            add_range(g, &choice, MAX(next, ranges[i].low), ranges[i].high);
        else if (ranges[i].low > next)
            add_range(g, &choice, next, ranges[i].low - 1);
        next = MAX(next, ranges[i].high + 1);
    }
    if (negated)
        add_range(g, &choice, next, UTF8_MAX_CODE);
    return graph_close(&choice);
}

/* Each property holds for a node once it holds for enough of its children, so it spreads from the leaves in
 * linear time. Edge 2n leads from node n to its `first`, and 2n + 1 to its `second`; 0 is no edge. */
typedef enum property { PRODUCTIVE, NULLABLE, LOOP_FREE } property;

typedef struct analysis {
    graph *graph;
    uint32_t *first_edge_to, *next_edge, *ready;
    int8_t *missing; /* how many more children must have the property */
} analysis;

static bool first_matters(const graph_node *node, property p) {
    return node->kind != NODE_MEMBER || node->min > 0 || p == LOOP_FREE;
}

static bool second_matters(const graph *g, const graph_node *node, property p) {
    if (node->kind == NODE_ANY_ORDER || node->kind == NODE_MEMBER)
        return node->kind == NODE_MEMBER;
    return p != LOOP_FREE || node->kind == NODE_CHOICE || g->nodes[node->first].nullable;
}

static int children_needed(const graph *g, const graph_node *node, property p) {
    switch (node->kind) {
    case NODE_NOTHING:
        return p != LOOP_FREE;
    case NODE_EMPTY:
        return 0;
    case NODE_RULE:
        return 1;
    case NODE_REPEAT:
        return node->min > 0 || p == LOOP_FREE;
    case NODE_SEQUENCE:
        return 1 + second_matters(g, node, p);
    case NODE_CHOICE:
        return 1 + (p == LOOP_FREE);
    case NODE_ANY_ORDER:
        return 1 + (p == NULLABLE && node->min > 0);
    case NODE_MEMBER: /* one that is required counts only if it matches some text */
        return 1 + first_matters(node, p) + (p == NULLABLE && node->min > 0);
    default:
        return p == NULLABLE;
    }
}

static void spread(const analysis *a, property p) {
    const graph *g = a->graph;
    size_t n_ready = 0;
    for (uint32_t i = 0; i < g->count; i++)
        if ((a->missing[i] = (int8_t)children_needed(g, &g->nodes[i], p)) == 0)
            a->ready[n_ready++] = i;
    while (n_ready)
        for (uint32_t edge = a->first_edge_to[a->ready[--n_ready]]; edge; edge = a->next_edge[edge]) {
            const graph_node *node = &g->nodes[edge / 2];
            if ((edge % 2 ? second_matters(g, node, p) : first_matters(node, p)) &&
                --a->missing[edge / 2] == 0)
                a->ready[n_ready++] = edge / 2;
        }
}

/* From a node that is not loop-free, such children lead into a cycle, and every cycle has a rule. */
static uint32_t rule_in_loop(const analysis *a, uint32_t at) {
    uint32_t rule = THE_NOTHING;
    for (size_t step = 0; step < 2 * a->graph->count; step++) {
        const graph_node *node = &a->graph->nodes[at];
        if (node->kind == NODE_RULE)
            rule = at;
        at = a->missing[node->first] > 0 ? node->first : node->second;
    }
    return rule;
}

static uint32_t analyse(const analysis *a) {
    graph *g = a->graph;
    for (uint32_t edge = 0; edge < 2 * g->count; edge++) {
        const graph_node *node = &g->nodes[edge / 2];
        if (node->kind < (edge % 2 ? NODE_SEQUENCE : NODE_RULE))
            continue;
        uint32_t *list = &a->first_edge_to[edge % 2 ? node->second : node->first];
        a->next_edge[edge] = *list;
        *list = edge;
    }
    spread(a, PRODUCTIVE);
    for (size_t i = 0; i < g->count; i++)
        g->nodes[i].productive = a->missing[i] <= 0;
    spread(a, NULLABLE);
    for (size_t i = 0; i < g->count; i++)
        g->nodes[i].nullable = a->missing[i] <= 0;
    spread(a, LOOP_FREE);
    for (uint32_t i = 0; i < g->count; i++)
        if (a->missing[i] > 0)
            return rule_in_loop(a, i);
    return THE_NOTHING;
}

bool graph_analyse(graph *g, uint32_t *looping) {
    uint32_t *words = calloc(4 * g->count, sizeof *words);
    int8_t *missing = calloc(g->count, 1);
    const bool ok = words && missing;
    if (ok)
        *looping = analyse(&(analysis){g, words, words + g->count, words + 3 * g->count, missing});
    free(words);
    free(missing);
    return ok;
}

#include "text/grammar/automaton.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"

enum { MAX_STATES = 1 << 14, STATE_SLOTS = 2 * MAX_STATES, MIN_CELLS = 1 << 17, MAX_CELLS = 1 << 20 };
enum { MEMBERS_PER_CELL = 4, BUDGET_PER_CELL = 32, MOST_UNMERGED = 128 };
#define NO_CELL UINT32_MAX

static uint64_t mix(uint64_t value) {
    return random_next(&value);
}

static const graph_node *node_of(const automaton *a, uint32_t cell) {
    return &a->grammar->graph.nodes[a->cells[cell].node];
}

bool automaton_init(automaton *a, const wyrm_grammar *grammar) {
    *a = (automaton){.grammar = grammar, .n_cells = 1, .max_cells = MIN_CELLS};
    while (a->max_cells < MIN(4 * grammar->graph.count, MAX_CELLS))
        a->max_cells *= 2;
    a->n_states = a->first_active = (state_id)(STATE_WAITING + grammar->triggers.len);
    /* One region, of which an ordinary grammar touches only a few pages. */
    const size_t cells = a->max_cells, words = (2 + 1 + MEMBERS_PER_CELL + 1) * cells + grammar->graph.count;
    const size_t ids = STATE_SLOTS + (size_t)MAX_STATES * grammar->n_classes;
    a->region_bytes = MAX_STATES * sizeof *a->states + cells * sizeof *a->cells + words * sizeof(uint32_t) +
                      ids * sizeof(state_id) + grammar->graph.count * sizeof *a->used;
    a->states = region_alloc(a->region_bytes);
    if (!a->states)
        return false;
    a->cells = (automaton_cell *)(a->states + MAX_STATES);
    a->cell_slots = (uint32_t *)(a->cells + cells);
    a->pending = a->cell_slots + 2 * cells;
    a->members = a->pending + cells;
    a->member_at = a->members + (MEMBERS_PER_CELL + 1) * cells;
    a->state_slots = (state_id *)(a->cell_slots + words);
    a->transitions = a->state_slots + STATE_SLOTS;
    a->used = (bool *)(a->state_slots + ids);
    for (state_id state = STATE_WAITING; state < a->first_active; state++)
        a->states[state].accepts = true;
    a->budget = (int64_t)BUDGET_PER_CELL * a->max_cells;
    return true;
}

void automaton_free(automaton *a) {
    region_free(a->states, a->region_bytes);
}

static void note_overflow(automaton *a) {
    if (!a->warned)
        LOG_WARNING("the grammar is too ambiguous or deep to follow fully; some of its texts are ruled out");
    a->warned = true;
}

static uint32_t cell_for(automaton *a, uint32_t node, uint32_t repeats, uint32_t below) {
    if (below == NO_CELL)
        return NO_CELL;
    a->budget--;
    for (uint64_t at = mix((uint64_t)repeats << 42 ^ (uint64_t)node << 21 ^ below);; at++) {
        uint32_t *slot = &a->cell_slots[at & (2 * a->max_cells - 1)];
        if (*slot == 0 && a->n_cells == a->max_cells) {
            note_overflow(a);
            return NO_CELL;
        }
        if (*slot == 0) {
            *slot = a->n_cells++;
            a->cells[*slot] = (automaton_cell){.node = node, .below = below, .repeats = repeats};
        }
        const automaton_cell *cell = &a->cells[*slot];
        if (cell->node == node && cell->below == below && cell->repeats == repeats)
            return *slot;
    }
}

/* A fork has no node. Its second stack, plus one, is in `repeats`. */
static bool is_fork(const automaton_cell *cell) {
    return cell->node == THE_NOTHING && cell->repeats;
}

static void begin_state(automaton *a) {
    a->stamp++;
    a->n_found = 0;
    a->found_end = a->found_release = false;
}

/* Asks for the ways in which a cell's node can match its first byte or token. */
static void enter(automaton *a, uint32_t cell) {
    if (cell == NO_CELL || a->cells[cell].entered == a->stamp || !node_of(a, cell)->productive)
        return;
    a->cells[cell].entered = a->stamp;
    a->pending[a->n_pending++] = cell;
}

/* The last round needs no cell to return to, and rounds past `min` of an endless repetition are alike. */
static void enter_round(automaton *a, automaton_cell cell) {
    const graph_node *node = &a->grammar->graph.nodes[cell.node];
    uint32_t repeats = cell.repeats + 1;
    if (node->max == REPEAT_FOREVER)
        repeats = MIN(repeats, MAX(node->min, 1));
    const uint32_t below = repeats == node->max ? cell.below : cell_for(a, cell.node, repeats, cell.below);
    enter(a, cell_for(a, node->first, 0, below));
}

/* In the `repeats` of an any-order node's cell: the members so far, times two, and whether a separator has
 * followed the last. */
enum { AFTER_SEPARATOR = 1, ONE_MEMBER = 2 };

/* Marks the members at the top of a stack, and returns what lies under them. */
static uint32_t mark_used(automaton *a, uint32_t stack, bool used) {
    for (; stack && node_of(a, stack)->kind == NODE_MEMBER; stack = a->cells[stack].below)
        a->used[a->cells[stack].node] = used;
    return stack;
}

typedef struct members_left {
    uint32_t n_required;
    bool any_optional;
} members_left;

static members_left count_members(automaton *a, const graph_node *whole) {
    const graph_node *nodes = a->grammar->graph.nodes;
    members_left left = {0};
    for (uint32_t m = whole->first; m != THE_EMPTY; m = nodes[m].second, a->budget--) {
        left.n_required += !a->used[m] && nodes[m].min;
        left.any_optional |= !a->used[m] && !nodes[m].min && nodes[nodes[m].first].productive;
    }
    return left;
}

/* Each member that may come after `count` others. An optional one must leave room for those required. */
static void enter_members(automaton *a, automaton_cell cell, uint32_t count) {
    const graph_node *nodes = a->grammar->graph.nodes, *whole = &nodes[cell.node];
    mark_used(a, cell.below, true);
    const bool has_room = count + count_members(a, whole).n_required < whole->max;
    const uint32_t next = whole->max == REPEAT_FOREVER ? MIN(count + 1, MAX(whole->min, 1)) : count + 1;
    for (uint32_t m = whole->first; m != THE_EMPTY; m = nodes[m].second) {
        if (a->used[m] || (!nodes[m].min && !has_room))
            continue;
        const uint32_t below = nodes[m].max == 1 ? cell_for(a, m, 0, cell.below) : cell.below;
        enter(a, cell_for(a, nodes[m].first, 0, cell_for(a, cell.node, next * ONE_MEMBER, below)));
    }
    mark_used(a, cell.below, false);
}

/* Returns the stack under the node if it may end here, and else NO_CELL. */
static uint32_t resume_any_order(automaton *a, automaton_cell cell) {
    const graph_node *whole = &a->grammar->graph.nodes[cell.node];
    const uint32_t count = cell.repeats / ONE_MEMBER;
    if (cell.repeats & AFTER_SEPARATOR) {
        enter_members(a, cell, count);
        return NO_CELL;
    }
    mark_used(a, cell.below, true);
    const members_left left = count_members(a, whole);
    const uint32_t under = mark_used(a, cell.below, false);
    if (left.n_required || (left.any_optional && count < whole->max)) {
        const uint32_t after = cell_for(a, cell.node, cell.repeats | AFTER_SEPARATOR, cell.below);
        enter(a, cell_for(a, whole->second, 0, after));
        if (a->grammar->graph.nodes[whole->second].nullable)
            enter_members(a, cell, count);
    }
    return !left.n_required && count >= whole->min ? under : NO_CELL;
}

/* Goes on with a stack whose top has just been matched, past everything that may be left out. */
static void resume(automaton *a, uint32_t stack) {
    while (stack != 0 && stack != NO_CELL) {
        automaton_cell *cell = &a->cells[stack];
        const graph_node *node = node_of(a, stack);
        if (cell->resumed == a->stamp)
            return;
        cell->resumed = a->stamp;
        a->budget--;
        if (is_fork(cell)) {
            a->pending[a->n_pending++] = stack;
            stack = cell->below;
            continue;
        }
        if (cell->repeats && node->kind == NODE_ANY_ORDER) {
            stack = resume_any_order(a, *cell);
            continue;
        }
        if (cell->repeats)
            enter_round(a, *cell);
        else
            enter(a, stack);
        stack = node->nullable || (cell->repeats && cell->repeats >= node->min) ? cell->below : NO_CELL;
    }
    a->found_end |= stack == 0;
}

static void expand(automaton *a, uint32_t id) {
    const automaton_cell cell = a->cells[id];
    const graph_node *node = node_of(a, id);
    switch (node->kind) {
    case NODE_BYTES:
    case NODE_TOKEN:
    case NODE_OTHER_TOKEN:
        a->members[a->n_members + a->n_found++] = id;
        break;
    case NODE_NOTHING: /* a fork */
        resume(a, cell.repeats - 1);
        break;
    case NODE_RELEASE:
        a->found_release = true;
        break;
    case NODE_ANY_ORDER:
        enter_members(a, cell, 0);
        break;
    case NODE_CHOICE:
        enter(a, cell_for(a, node->second, 0, cell.below));
        enter(a, cell_for(a, node->first, 0, cell.below));
        break;
    case NODE_RULE:
        enter(a, cell_for(a, node->first, 0, cell.below));
        break;
    case NODE_REPEAT:
        enter_round(a, cell);
        break;
    case NODE_SEQUENCE: {
        const uint32_t rest = cell_for(a, node->second, 0, cell.below);
        if (a->grammar->graph.nodes[node->first].nullable)
            enter(a, rest);
        enter(a, cell_for(a, node->first, 0, rest));
        break;
    }
    }
}

/* One stack that stands for two with the same top. It forks as low as it can, but never among the members
 * that an any-order node has used. */
static uint32_t merge_stacks(automaton *a, uint32_t x, uint32_t y) {
    uint32_t *path = a->pending, depth = 0, shared = 0, fork_x = x, fork_y = y;
    while (x && y && a->cells[x].node == a->cells[y].node && a->cells[x].repeats == a->cells[y].repeats) {
        path[depth++] = x;
        x = a->cells[x].below;
        y = a->cells[y].below;
        if (node_of(a, x)->kind != NODE_MEMBER && node_of(a, y)->kind != NODE_MEMBER) {
            shared = depth;
            fork_x = x;
            fork_y = y;
        }
    }
    a->budget -= depth;
    uint32_t stack = cell_for(a, THE_NOTHING, fork_y + 1, fork_x);
    while (shared-- > 0)
        stack = cell_for(a, a->cells[path[shared]].node, a->cells[path[shared]].repeats, stack);
    return stack;
}

/* Without this, nested unions whose branches are told apart only later multiply the stacks at every level. */
static void merge_members(automaton *a) {
    uint32_t *members = a->members + a->n_members, count = 0;
    for (uint32_t i = 0; i < a->n_found; i++) {
        uint32_t *at = &a->member_at[a->cells[members[i]].node];
        const bool alike = *at < count && a->cells[members[*at]].node == a->cells[members[i]].node;
        const uint32_t merged = alike && a->budget > 0 ? merge_stacks(a, members[*at], members[i]) : NO_CELL;
        if (merged == NO_CELL)
            *at = count++;
        members[*at] = merged == NO_CELL ? members[i] : merged;
    }
    a->n_found = count;
    a->stamp++;
    for (uint32_t i = 0; i < count; i++)
        a->cells[members[i]].entered = a->stamp;
}

/* The new state's members are exactly the matching cells that bear this stamp, so no sorting is needed. */
static bool is_found(const automaton *a, const automaton_state *state) {
    if (state->count != a->n_found || state->accepts != a->found_end)
        return false;
    for (uint32_t i = 0; i < state->count; i++)
        if (a->cells[a->members[state->first + i]].entered != a->stamp)
            return false;
    return true;
}

static state_id finish_state(automaton *a) {
    while (a->n_pending)
        expand(a, a->pending[--a->n_pending]);
    if (a->n_found > MOST_UNMERGED)
        merge_members(a);
    if (a->n_found == 0 && a->found_release)
        return STATE_WAITING;
    if (a->n_found == 0 && !a->found_end)
        return STATE_DEAD;
    automaton_state found = {a->n_members, a->n_found, a->found_end, false};
    uint64_t at = a->found_end;
    for (uint32_t i = 0; i < found.count; i++) {
        at += mix(a->members[found.first + i]);
        found.reads_tokens |= node_of(a, a->members[found.first + i])->kind != NODE_BYTES;
    }
    for (; a->state_slots[at % STATE_SLOTS]; at++)
        if (is_found(a, &a->states[a->state_slots[at % STATE_SLOTS]]))
            return a->state_slots[at % STATE_SLOTS];
    if (a->n_states == MAX_STATES || a->n_members + found.count > MEMBERS_PER_CELL * a->max_cells) {
        note_overflow(a);
        return STATE_DEAD;
    }
    a->n_members += found.count;
    a->states[a->n_states] = found;
    return a->state_slots[at % STATE_SLOTS] = a->n_states++;
}

state_id automaton_start(automaton *a) {
    if (a->start == STATE_UNKNOWN) {
        begin_state(a);
        const uint32_t root = cell_for(a, a->grammar->root, 0, 0);
        if (root != NO_CELL)
            resume(a, root);
        a->start = finish_state(a);
    }
    return a->start;
}

/* Whether the `len` bytes of `trigger` are the end of `seen` and then `byte`. */
static bool ends_like(str seen, uint8_t byte, const char *trigger, size_t len) {
    return len <= seen.len + 1 && (uint8_t)trigger[len - 1] == byte &&
           memcmp(seen.ptr + seen.len - (len - 1), trigger, len - 1) == 0;
}

static state_id follow_byte(automaton *a, state_id state, uint8_t byte);

/* Not through the table of transitions, in which a release leads back to the triggers. */
static state_id read_trigger(automaton *a, str text) {
    state_id state = automaton_start(a);
    for (size_t i = 0; i < text.len && state >= a->first_active; i++)
        state = follow_byte(a, state, (uint8_t)text.ptr[i]);
    return state;
}

static state_id watch_for_trigger(automaton *a, state_id state, uint8_t byte) {
    const str all = strbuf_view(&a->grammar->triggers);
    str seen = {all.ptr + (state - STATE_WAITING), 0};
    while (seen.ptr > all.ptr && seen.ptr[-1])
        seen = (str){seen.ptr - 1, seen.len + 1};
    state_id partial = STATE_WAITING, whole = STATE_DEAD;
    size_t partial_len = 0, whole_len = 0;
    for (const char *trigger = all.ptr; trigger < all.ptr + all.len; trigger += strlen(trigger) + 1) {
        const str text = str_of(trigger);
        if (text.len > whole_len && ends_like(seen, byte, trigger, text.len)) {
            /* Dead if the grammar wants this trigger as a token, in which case its text is just text. */
            const state_id begun = read_trigger(a, text);
            whole = begun != STATE_DEAD ? begun : whole;
            whole_len = begun != STATE_DEAD ? text.len : whole_len;
        }
        for (size_t len = text.len - 1; len > partial_len; len--) {
            if (ends_like(seen, byte, trigger, len)) {
                partial = (state_id)(STATE_WAITING + (trigger - all.ptr) + len);
                partial_len = len;
            }
        }
    }
    return whole != STATE_DEAD ? whole : partial;
}

static bool matches_byte(const graph_node *node, uint8_t byte) {
    return node->kind == NODE_BYTES && byte >= node->min && byte <= node->max;
}

static state_id match_byte(automaton *a, automaton_state from, uint8_t byte) {
    begin_state(a);
    for (uint32_t i = 0; i < from.count; i++) {
        const uint32_t cell = a->members[from.first + i];
        if (matches_byte(node_of(a, cell), byte))
            resume(a, a->cells[cell].below);
    }
    return finish_state(a);
}

/* Most classes of byte are told apart elsewhere in the grammar, and lead from here where the last one did. */
static bool is_like_last(const automaton *a, state_id state, uint8_t byte) {
    if (state != a->last.from)
        return false;
    const automaton_state *from = &a->states[state];
    for (uint32_t i = 0; i < from->count; i++) {
        const graph_node *node = node_of(a, a->members[from->first + i]);
        if (matches_byte(node, byte) != matches_byte(node, a->last.byte))
            return false;
    }
    return true;
}

static state_id follow_byte(automaton *a, state_id state, uint8_t byte) {
    const automaton_state from = a->states[state];
    a->budget -= from.count;
    if (!is_like_last(a, state, byte))
        a->last = (automaton_move){state, match_byte(a, from, byte), byte};
    return a->last.to;
}

state_id automaton_add_transition(automaton *a, state_id state, uint8_t byte) {
    if (a->budget < 0) {
        note_overflow(a);
        return STATE_DEAD;
    }
    const bool waits = automaton_waits(a, state);
    state_id next = waits ? watch_for_trigger(a, state, byte) : follow_byte(a, state, byte);
    if (!waits && automaton_waits(a, next)) /* the byte that released it may begin a trigger */
        next = automaton_read_byte(a, STATE_WAITING, byte);
    return a->transitions[state * a->grammar->n_classes + a->grammar->byte_classes[byte]] = next;
}

state_id automaton_read_text(automaton *a, state_id state, str text) {
    for (size_t i = 0; i < text.len && state != STATE_DEAD; i++)
        state = automaton_read_byte(a, state, (uint8_t)text.ptr[i]);
    return state;
}

static bool matches_token(const graph_node *node, wyrm_token token) {
    return node->kind != NODE_BYTES && (node->min == (uint32_t)token) == (node->kind == NODE_TOKEN);
}

bool automaton_expects_token(const automaton *a, state_id state, wyrm_token token) {
    const automaton_state *s = &a->states[state];
    for (uint32_t i = 0; s->reads_tokens && i < s->count; i++)
        if (matches_token(node_of(a, a->members[s->first + i]), token))
            return true;
    return false;
}

state_id automaton_read_token(automaton *a, state_id state, wyrm_token token, state_id as_text) {
    if (!automaton_expects_token(a, state, token))
        return as_text;
    const automaton_state from = a->states[state], other = a->states[as_text];
    begin_state(a);
    for (uint32_t i = 0; i < from.count; i++)
        if (matches_token(node_of(a, a->members[from.first + i]), token))
            resume(a, a->cells[a->members[from.first + i]].below);
    for (uint32_t i = 0; i < other.count; i++)
        enter(a, a->members[other.first + i]);
    a->found_end |= other.accepts;
    return finish_state(a);
}

/* Keeps only the cells under `members`, and renumbers both. A cell comes after the one below it, so one pass
 * in order can move each to a place that is no longer needed. */
static void compact_cells(automaton *a, uint32_t *members, uint32_t count) {
    uint32_t *moved = a->pending;
    memset(moved, 0, a->n_cells * sizeof *moved);
    for (uint32_t i = 0; i < count; i++)
        moved[members[i]] = true;
    for (uint32_t i = a->n_cells - 1; i > 0; i--) {
        moved[a->cells[i].below] |= moved[i];
        if (is_fork(&a->cells[i]))
            moved[a->cells[i].repeats - 1] |= moved[i];
    }
    moved[0] = 0;
    const uint32_t n_before = a->n_cells;
    a->n_cells = 1;
    memset(a->cell_slots, 0, 2 * (size_t)a->max_cells * sizeof *a->cell_slots);
    for (uint32_t i = 1; i < n_before; i++) {
        const automaton_cell cell = a->cells[i];
        if (moved[i])
            moved[i] = cell_for(a, cell.node, is_fork(&cell) ? moved[cell.repeats - 1] + 1 : cell.repeats,
                                moved[cell.below]);
    }
    for (uint32_t i = 0; i < count; i++)
        members[i] = moved[members[i]];
}

bool automaton_renew(automaton *a, state_id *state) {
    a->budget = (int64_t)BUDGET_PER_CELL * a->max_cells;
    if (a->n_states < MAX_STATES / 2 && a->n_cells < a->max_cells / 2 &&
        a->n_members < MEMBERS_PER_CELL * a->max_cells / 2 && a->stamp < UINT32_MAX / 2)
        return false;
    const automaton_state kept = a->states[*state];
    memmove(a->members, a->members + kept.first, kept.count * sizeof *a->members);
    compact_cells(a, a->members, kept.count);
    memset(a->transitions, 0, (size_t)a->n_states * a->grammar->n_classes * sizeof *a->transitions);
    memset(a->state_slots, 0, STATE_SLOTS * sizeof *a->state_slots);
    a->n_states = a->first_active;
    a->n_members = a->stamp = 0;
    a->start = a->last.from = STATE_UNKNOWN;
    if (*state >= a->first_active) {
        begin_state(a);
        for (uint32_t i = 0; i < kept.count; i++)
            enter(a, a->members[i]);
        a->found_end = kept.accepts;
        *state = finish_state(a);
    }
    return true;
}

/* A deterministic automaton for a grammar, built as far as it is used and within fixed memory.
 *
 * A cell is a node that is yet to be matched, on top of the cell for what follows it; equal stacks are one
 * cell. Under the cell of an any-order node that has begun lies one for each member that it has used up.
 * Stacks that begin alike may be merged, and then part at a fork: a cell with two below it.
 * A state is the set of cells whose nodes could match the next byte or token. When room or time runs
 * out, some alternatives are dropped, so the automaton never allows more than the grammar does. */
#ifndef TEXT_GRAMMAR_AUTOMATON_H
#define TEXT_GRAMMAR_AUTOMATON_H

#include "text/grammar/graph.h"

typedef uint16_t state_id;

/* Before a trigger, STATE_WAITING + n means that the text ends with the part of a trigger that ends at byte n
 * of the grammar's `triggers`. */
enum { STATE_UNKNOWN, STATE_DEAD, STATE_WAITING };

typedef struct automaton_state {
    uint32_t first, count; /* in `members` */
    bool accepts, reads_tokens;
} automaton_state;

typedef struct automaton_cell {
    uint32_t node, below; /* cell 0 is the end of the grammar */
    uint32_t repeats;     /* above 0: a repetition has matched this often, or an any-order node has begun */
    uint32_t entered, resumed; /* the last stamp under which each was done */
} automaton_cell;

typedef struct automaton_move {
    state_id from, to;
    uint8_t byte;
} automaton_move;

typedef struct automaton {
    const wyrm_grammar *grammar;
    state_id *transitions;   /* [state][byte class] */
    automaton_state *states; /* begins the region that holds every array */
    size_t region_bytes;
    state_id *state_slots;
    state_id first_active, n_states, start;
    automaton_move last; /* that was worked out */
    automaton_cell *cells;
    uint32_t *cell_slots, *members, *pending;
    uint32_t *member_at; /* [node]; while merging, where a member with that node may be */
    bool *used;          /* [node]; all false but while an any-order node's members are looked at */
    uint32_t n_cells, max_cells, n_members;

    /* of the state being built, whose members follow the others */
    uint32_t stamp, n_pending, n_found;
    bool found_end, found_release;
    int64_t budget; /* steps left for this token */
    bool warned;
} automaton;

bool automaton_init(automaton *a, const wyrm_grammar *grammar);
void automaton_free(automaton *a);

/* Call before each token's work. If memory is half used, forgets every state but `*state`, renumbers that,
 * and returns true. */
bool automaton_renew(automaton *a, state_id *state);

static inline bool automaton_waits(const automaton *a, state_id state) {
    return state >= STATE_WAITING && state < a->first_active;
}

/* Where `root` begins. */
state_id automaton_start(automaton *a);
state_id automaton_add_transition(automaton *a, state_id state, uint8_t byte);

static inline state_id automaton_read_byte(automaton *a, state_id state, uint8_t byte) {
    const state_id next = a->transitions[state * a->grammar->n_classes + a->grammar->byte_classes[byte]];
    return next != STATE_UNKNOWN ? next : automaton_add_transition(a, state, byte);
}

state_id automaton_read_text(automaton *a, state_id state, str text);

/* Whether a node of the state matches the token as a token. WYRM_NO_TOKEN stands for any that is not named.
 */
bool automaton_expects_token(const automaton *a, state_id state, wyrm_token token);
/* Follows those nodes, and joins the result with the state `as_text`. */
state_id automaton_read_token(automaton *a, state_id state, wyrm_token token, state_id as_text);

#endif

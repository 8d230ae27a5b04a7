#include "text/grammar/plain_run.h"

#include "base/util.h"

enum { MOST_STATES = 16 };

/* Where some texts can lead. */
typedef struct state_set {
    state_id live[MOST_STATES];
    int count;
    bool has_dead, gave_up;
} state_set;

/* The well-formed UTF-8 beyond ASCII: the ranges of the first two bytes, and how many more follow. */
static const struct {
    uint8_t first[2], second[2], more;
} SEQUENCES[] = {
    {{0xC2, 0xDF}, {0x80, 0xBF}, 0}, {{0xE0, 0xE0}, {0xA0, 0xBF}, 1}, {{0xE1, 0xEC}, {0x80, 0xBF}, 1},
    {{0xED, 0xED}, {0x80, 0x9F}, 1}, {{0xEE, 0xEF}, {0x80, 0xBF}, 1}, {{0xF0, 0xF0}, {0x90, 0xBF}, 2},
    {{0xF1, 0xF3}, {0x80, 0xBF}, 2}, {{0xF4, 0xF4}, {0x80, 0x8F}, 2},
};

static bool set_has(const state_set *set, state_id state) {
    for (int i = 0; i < set->count; i++)
        if (set->live[i] == state)
            return true;
    return false;
}

static void set_add(state_set *set, state_id state) {
    if (state == STATE_DEAD)
        set->has_dead = true;
    else if (!set_has(set, state) && set->count == MOST_STATES)
        set->gave_up = true;
    else if (!set_has(set, state))
        set->live[set->count++] = state;
}

static bool is_undecided(const state_set *set) {
    return set->gave_up || (set->has_dead && set->count > 0);
}

/* Adds to `to` where the bytes of a range lead. Of ASCII, only the plain ones count. */
static void follow(automaton *a, const state_set *from, const uint8_t range[2], state_set *to) {
    to->has_dead |= from->has_dead;
    to->gave_up |= is_undecided(from);
    for (int byte = range[0], last_class = -1; byte <= range[1] && !is_undecided(to); byte++) {
        if (a->grammar->byte_classes[byte] == last_class ||
            (byte < 0x80 && !is_plain_character((uint32_t)byte)))
            continue;
        last_class = a->grammar->byte_classes[byte];
        for (int i = 0; i < from->count; i++)
            set_add(to, automaton_read_byte(a, from->live[i], (uint8_t)byte));
    }
}

static state_set after_a_character(automaton *a, const state_set *from) {
    static const uint8_t ascii[2] = {0, 0x7F}, continuation[2] = {0x80, 0xBF};
    state_set to = {0};
    follow(a, from, ascii, &to);
    for (size_t i = 0; i < COUNT_OF(SEQUENCES) && !is_undecided(&to); i++) {
        state_set within = {0};
        follow(a, from, SEQUENCES[i].first, &within);
        const uint8_t *range = SEQUENCES[i].second;
        for (int more = SEQUENCES[i].more; more > 0; more--, range = continuation) {
            const state_set before = within;
            within = (state_set){0};
            follow(a, &before, range, &within);
        }
        follow(a, &within, range, &to);
    }
    return to;
}

int plain_run(automaton *a, state_id state) {
    state_set here = {.live = {state}, .count = 1};
    for (int run = 0; run < LONGEST_PLAIN; run++) {
        const state_set next = after_a_character(a, &here);
        if (is_undecided(&next))
            return PLAIN_RUN_UNKNOWN;
        if (next.has_dead)
            return run;
        /* States that lead only to each other take any number. */
        bool closed = true;
        for (int i = 0; i < next.count; i++)
            closed &= set_has(&here, next.live[i]);
        if (closed)
            break;
        here = next;
    }
    return LONGEST_PLAIN;
}

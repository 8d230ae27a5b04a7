/* Within a string or free text, a grammar takes any plain characters and at most counts them. Finding that
 * out settles most of the vocabulary at once. */
#ifndef TEXT_GRAMMAR_PLAIN_RUN_H
#define TEXT_GRAMMAR_PLAIN_RUN_H

#include "text/grammar/automaton.h"

enum { PLAIN_RUN_UNKNOWN = -1 };

/* The n for which `state` allows every plain token of up to n characters, and no longer one. Unknown if it
 * tells some of one length apart, or if that is hard to rule out. */
int plain_run(automaton *a, state_id state);

#endif

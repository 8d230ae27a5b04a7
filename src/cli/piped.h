/* Whether standard input, when it is no terminal, belongs with a prompt that the command line gave. */
#ifndef CLI_PIPED_H
#define CLI_PIPED_H

#include "base/error.h"

/* False for a file that a script is part of the way through. Also false, with `*gave_up` set, for a pipe that
 * whatever started wyrm has left open and silent. */
bool piped_is_ours(bool *gave_up);

/* After giving up: fails if input has come since, as the reply was made without it. */
wyrm_status piped_check_silent(wyrm_error *err);

#endif

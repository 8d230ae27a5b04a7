/* What the scheduler needs of a reply beyond the public interface. */
#ifndef CHAT_REPLY_H
#define CHAT_REPLY_H

#include "text/chat/stops.h"
#include "wyrm/chat.h"

typedef enum reply_ending {
    REPLY_GOES_ON,
    REPLY_CUT,   /* or it is not known why there is no more */
    REPLY_ENDED, /* by the model */
} reply_ending;

/* Feeds the reply, and finishes it unless it goes on. The answer goes through `stops`, which is NULL or the
 * same each time, but reasoning and calls do not; all that follows a stop string is dropped. `*released` is
 * the text, markers included, that became deltas, and is valid as long as they are. */
wyrm_status reply_feed(wyrm_reply *reply, str text, reply_ending ending, stop_filter *stops, str *released,
                       wyrm_error *err);

#endif

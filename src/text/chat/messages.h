/* A conversation as a template's values, and the changes that are made to it. */
#ifndef CHAT_MESSAGES_H
#define CHAT_MESSAGES_H

#include "text/chat/chat.h"

/* messages.c */

/* The request's messages in one form: a known role, text as content, and calls with parsed arguments. */
jlist chat_messages_read(jinja *j, const chat_request *request);

jvalue message_new(jinja *j, const char *role, const jtext *content);
/* A user's turn that holds the text of these results. */
jvalue message_from_results(jinja *j, jlist results);

static inline bool message_has_role(jinja *j, jvalue message, const char *role) {
    return jvalue_is_text(jvalue_field(j, message, "role"), role);
}

static inline const jtext *message_content(jinja *j, jvalue message) {
    return jvalue_field(j, message, "content").text;
}

static inline jlist message_calls(jinja *j, jvalue message) {
    return jvalue_items(j, jvalue_field(j, message, "tool_calls"));
}

/* adapt.c */

/* Sets the variables for the messages and the tools, with no more changes than the template needs to show all
 * that they say. With `mends` it makes every repair, for a template that has refused them without. */
void chat_messages_adapt(jinja *j, const wyrm_chat *chat, const chat_request *request, jlist messages,
                         bool mends, jvalue variables);

/* mend.c */

jlist messages_open_with_user(jinja *j, jlist messages);
jlist messages_without_blanks(jinja *j, jlist messages);
/* Results that answer no call become a user's turn. With `completes`, every call gets a result and an id. */
jlist messages_pair_results(jinja *j, jlist messages, bool completes);
/* Takes the results from `*at` on, and returns each call's, or undefined. The others go to `orphans`. */
jlist messages_match_results(jinja *j, jlist messages, size_t *at, jlist calls, jlist *orphans);

#endif

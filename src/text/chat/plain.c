/* Prompts from plain messages, for callers that have no JSON. */
#include "base/json_values.h"
#include "wyrm/chat.h"

wyrm_status wyrm_chat_messages(const wyrm_chat *chat, const wyrm_message *messages, size_t count,
                               wyrm_prompt **prompt, wyrm_error *err) {
    *prompt = NULL;
    for (size_t i = 0; i < count; i++)
        if (!messages[i].role || !messages[i].content)
            return FAIL(err, WYRM_ERR_ARGUMENT, "message %zu lacks its role or content", i + 1);
    json_t *list = json_array();
    for (const wyrm_message *m = messages; count; m++, count--)
        json_push(&list, json_pack("{s:o, s:o}", "role", json_text(str_of(m->role)), "content",
                                   json_text(str_of(m->content))));
    strbuf request = {0};
    json_append(&request, json_pack("{s:o}", "messages", list));
    const wyrm_status status =
        request.failed ? FAIL_MEMORY(err) : wyrm_chat_prompt(chat, request.data, request.len, prompt, err);
    strbuf_free(&request);
    return status;
}

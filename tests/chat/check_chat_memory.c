/* Fails the Nth allocation for N = 1, 2, ...: every run must report that, or give the usual result.
 * Usage: check_chat_memory VOCABULARY TEMPLATE REQUEST REPLY */
#include "base/hash.h"
#include "wyrm.h"

#include <stdio.h>

static long countdown;

void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *block, size_t size);

void *__wrap_calloc(size_t count, size_t size) {
    return --countdown == 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *block, size_t size) {
    return --countdown == 0 ? NULL : __real_realloc(block, size);
}

static wyrm_status converse(const wyrm_vocab *vocab, char **texts, uint64_t *digest) {
    wyrm_chat *chat;
    wyrm_prompt *prompt = NULL;
    wyrm_reply *reply = NULL;
    wyrm_status status = wyrm_chat_new(vocab, texts[0], &chat, NULL);
    if (status == WYRM_OK)
        status = wyrm_chat_prompt(chat, texts[1], strlen(texts[1]), &prompt, NULL);
    if (status == WYRM_OK)
        status = wyrm_reply_new(prompt, &reply, NULL);
    if (status == WYRM_OK)
        status = wyrm_reply_feed(reply, texts[2], strlen(texts[2]), NULL);
    if (status == WYRM_OK)
        status = wyrm_reply_finish(reply, NULL);
    if (status == WYRM_OK) {
        *digest = hash_text(hash_text(HASH_START, prompt->text), prompt->grammar);
        for (wyrm_delta delta; wyrm_reply_next(reply, &delta);)
            *digest = hash_bytes(*digest, delta.text, delta.length);
    }
    wyrm_reply_free(reply);
    wyrm_prompt_free(prompt);
    wyrm_chat_free(chat);
    return status;
}

int main(int argc, char **argv) {
    wyrm_vocab *vocab;
    uint64_t expected, digest;
    if (argc != 5 || wyrm_vocab_open(argv[1], &vocab, NULL) != WYRM_OK)
        return 2;
    bool sound = converse(vocab, argv + 2, &expected) == WYRM_OK;
    long n = 0;
    while (sound && countdown <= 0) {
        countdown = ++n;
        const wyrm_status status = converse(vocab, argv + 2, &digest);
        sound = status == WYRM_ERR_MEMORY || (status == WYRM_OK && digest == expected);
    }
    printf("%ld\n", n);
    wyrm_vocab_close(vocab);
    return !sound;
}

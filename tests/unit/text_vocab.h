/* A SentencePiece vocabulary made in memory: the tokens below, the 256 bytes, then numbered words. */
#ifndef TESTS_TEXT_VOCAB_H
#define TESTS_TEXT_VOCAB_H

#include "unit.h"

#include "base/util.h"
#include "text/tokenizer/vocab.h"

#include <stdio.h>

enum { UNK, BOS, EOS, TURN, END_TURN, TOOL, SUPPRESSED, FIM_PAD, SPACE_A, FIRST_BYTE };
enum { FIRST_WORD = FIRST_BYTE + 256, VOCAB_SIZE = 3001 };

static wyrm_vocab *vocab;
static strbuf spellings;

static int make_vocab(void **state) {
    (void)state;
    static const char *const NAMED[] = {"<unk>",  "<s>",     "</s>",        "<turn>", "<|im_end|>",
                                        "<tool>", "<image>", "<|fim_pad|>", "▁a"};
    static int32_t kinds[VOCAB_SIZE] = {2, 3, 3, 3, 1, 4, 3, 4, 1};
    static const int32_t suppressed[] = {SUPPRESSED, -5, VOCAB_SIZE};
    for (int i = 0; i < VOCAB_SIZE; i++) {
        char text[32];
        const uint64_t len = i < FIRST_BYTE   ? snprintf(text, sizeof text, "%s", NAMED[i])
                             : i < FIRST_WORD ? snprintf(text, sizeof text, "<0x%02X>", i - FIRST_BYTE)
                                              : snprintf(text, sizeof text, "%x", i - FIRST_WORD);
        strbuf_append(&spellings, &len, sizeof len);
        strbuf_puts(&spellings, text);
        if (i >= FIRST_BYTE)
            kinds[i] = i < FIRST_WORD ? TOKEN_BYTE : TOKEN_NORMAL;
    }
    static gguf_value values[4];
    values[0] = (gguf_value){str_of("tokenizer.ggml.model"), GGUF_STRING, false, 1,
                             (const uint8_t *)"\5\0\0\0\0\0\0\0llama"};
    values[1] = (gguf_value){str_of("tokenizer.ggml.suppress_tokens"), GGUF_I32, true, COUNT_OF(suppressed),
                             (const uint8_t *)suppressed};
    values[2] =
        (gguf_value){str_of("tokenizer.ggml.token_type"), GGUF_I32, true, VOCAB_SIZE, (const uint8_t *)kinds};
    values[3] = (gguf_value){str_of("tokenizer.ggml.tokens"), GGUF_STRING, true, VOCAB_SIZE,
                             (const uint8_t *)spellings.data};
    static const gguf file = {.path = "memory", .values = values, .n_values = COUNT_OF(values)};
    return vocab_load(&file, &vocab, NULL) != WYRM_OK;
}

static int free_vocab(void **state) {
    (void)state;
    wyrm_vocab_close(vocab);
    strbuf_free(&spellings);
    return 0;
}

#endif

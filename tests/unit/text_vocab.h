/* A SentencePiece vocabulary made in memory: the tokens below, the 256 bytes, numbered words, and
 * jumbles of letters, punctuation and UTF-8. */
#ifndef TESTS_TEXT_VOCAB_H
#define TESTS_TEXT_VOCAB_H

#include "unit.h"

#include "base/random.h"
#include "base/util.h"
#include "text/tokenizer/vocab.h"

#include <stdio.h>

enum { UNK, BOS, EOS, TURN, END_TURN, TOOL, SUPPRESSED, FIM_PAD, SPACE_A, FIRST_BYTE };
enum { FIRST_WORD = FIRST_BYTE + 256, FIRST_JUMBLE = 2400, VOCAB_SIZE = 3001 };

static wyrm_vocab *vocab;
static strbuf spellings;

/* Of up to 21 characters, of which one in twenty is hard on a grammar. */
static void spell_jumble(uint64_t seed, char *text, size_t size) {
    static const char *const usual[] = {"x", "y", "7", "é", "€", "😀", "\xE0\xA0\x80", "\xF4\x8F\xBF\xBF"};
    static const char *const rare[] = {"\"", "\\", "<", "\n", "\xC3", "\xED\xA0\x80"};
    size_t len = 0;
    for (int n = random_below(&seed, 21); n >= 0; n--)
        len += (size_t)snprintf(text + len, size - len, "%s",
                                random_below(&seed, 20) ? usual[random_below(&seed, COUNT_OF(usual))]
                                                        : rare[random_below(&seed, COUNT_OF(rare))]);
}

static int make_vocab(void **state) {
    (void)state;
    static const char *const NAMED[] = {"<unk>",  "<s>",     "</s>",        "<turn>", "<|im_end|>",
                                        "<tool>", "<image>", "<|fim_pad|>", "▁a"};
    static int32_t kinds[VOCAB_SIZE] = {2, 3, 3, 3, 1, 4, 3, 4, 1};
    static const int32_t suppressed[] = {SUPPRESSED, -5, VOCAB_SIZE};
    for (int i = 0; i < VOCAB_SIZE; i++) {
        char text[96];
        if (i < FIRST_BYTE)
            snprintf(text, sizeof text, "%s", NAMED[i]);
        else if (i < FIRST_WORD)
            snprintf(text, sizeof text, "<0x%02X>", i - FIRST_BYTE);
        else if (i < FIRST_JUMBLE)
            snprintf(text, sizeof text, "%x", i - FIRST_WORD);
        else
            spell_jumble((uint64_t)i, text, sizeof text);
        const uint64_t len = strlen(text);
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

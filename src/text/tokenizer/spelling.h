/* How files spell the bytes of ordinary tokens. */
#ifndef TEXT_TOKENIZER_SPELLING_H
#define TEXT_TOKENIZER_SPELLING_H

#include <stdint.h>

/* U+2581, which SentencePiece and Gemma 4 write for a space. */
#define SPACE_MARK "\xE2\x96\x81"
enum { SPACE_MARK_BYTES = 3 };

/* Byte-level BPE writes a printable Latin-1 byte as itself, and the other 68, in order, from U+0100. */
static inline uint32_t byte_to_code(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100U + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121U + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

/* -1 if the character stands for no byte. */
static inline int code_to_byte(uint32_t code) {
    if (code < 0x100)
        return byte_to_code((uint8_t)code) == code ? (int)code : -1;
    if (code <= 0x120)
        return (int)code - 0x100;
    if (code <= 0x142)
        return (int)code - 0x121 + 0x7F;
    return code == 0x143 ? 0xAD : -1;
}

#endif

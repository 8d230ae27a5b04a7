/* What the harnesses share. Each fuzz_*.c is one libFuzzer target, and its comment describes its input. */
#ifndef FUZZ_SUPPORT_H
#define FUZZ_SUPPORT_H

#include "base/file.h"
#include "base/random.h"
#include "base/util.h"
#include "wyrm.h"

#include <jansson.h>
#include <stdlib.h>

/* Each harness defines these two. */
void fuzz_prepare(void);
void fuzz_one(str input);

/* Those whose input has structure also define this, or let it return fuzz_mutate_json(...). */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* Changes one value of a part that is JSON and leaves it JSON; or, at times, changes any bytes. */
size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t capacity, unsigned seed);

extern wyrm_error fuzz_error;

_Noreturn void fuzz_fail(const char *claim, const char *file, int line);
#define REQUIRE(claim) ((claim) ? (void)0 : fuzz_fail(#claim, __FILE__, __LINE__))
#define MUST(call) REQUIRE((call) == WYRM_OK)

/* Whether a call that was given &fuzz_error succeeded. A refusal must have left one line there. */
bool fuzz_ok(wyrm_status status);

#define FUZZ_SEPARATOR '\x1e'

/* These take from the front of the input, and give 0 or nothing once it is used up. */
unsigned fuzz_take_byte(str *input);
str fuzz_take_part(str *input);

/* A copy with no slack, so that ASan sees a read past its end. Free it with free(). */
char *fuzz_copy(str text, bool terminated);

/* Paths, valid until the next call: of a file that seeds.py made, and of one in a folder of this process,
 * which is also its WYRM_HOME. */
const char *fuzz_fixture(const char *format, ...) PRINTF_LIKE(1);
const char *fuzz_scratch(const char *name);
void fuzz_write(const char *path, str contents);
void fuzz_remove_tree(const char *path);

#endif

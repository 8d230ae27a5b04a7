/* cmocka, with the headers that it expects first. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "wyrm.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* For a call that takes `&err`, a wyrm_error in scope. */
#define ASSERT_OK(call)                             \
    do {                                            \
        if ((call) != WYRM_OK)                      \
            fail_msg("%s: %s", #call, err.message); \
    } while (0)

#endif

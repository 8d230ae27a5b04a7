/* On Android the C library's wide-character functions load ICU, which ASCII must not need. */
#include "unit.h"

#include "wyrm.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static int locales_opened;

/* Takes the place of the C library's. Every wide-character function is called only after this one. */
locale_t newlocale(int category_mask, const char *locale, locale_t base) {
    (void)category_mask;
    (void)locale;
    locales_opened++;
    return base;
}

static void check(const char *source, const char *expected) {
    char *text;
    size_t length;
    wyrm_error err;
    ASSERT_OK(wyrm_template_render(source, strlen(source), "{}", 2, &text, &length, &err));
    assert_string_equal(text, expected);
    free(text);
}

TEST(only_text_beyond_ascii_needs_the_tables) {
    check("{% set a_1 = '@AZ[`az{09' %}{{ a_1 | upper }} {{ a_1 | lower }} {{ a_1.swapcase() }} "
          "{{ a_1 | select('lower') | join }} {{ a_1 | select('upper') | join }} "
          "{% for c in a_1 %}{{ c.isalpha() + c.isalnum() }}{% endfor %} {{ [a_1] }}",
          "@AZ[`AZ{09 @az[`az{09 @az[`AZ{09 az AZ 0220022011 ['@AZ[`az{09']");
    assert_int_equal(locales_opened, 0);
    check("{{ '世' | upper }}", "世");
    assert_int_equal(locales_opened, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_text_beyond_ascii_needs_the_tables)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

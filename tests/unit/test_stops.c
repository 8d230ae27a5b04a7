#include "unit.h"

#include "base/util.h"
#include "text/chat/stops.h"

/* The result must not depend on the size of the pieces. */
static void check(const char *text, const char *expected, const char *found) {
    const str stops[] = {str_of("END"), str_of("aab"), str_of("\n\nUser:")};
    for (size_t size = 1; size <= strlen(text); size++) {
        stop_filter filter = {.stops = stops, .n_stops = COUNT_OF(stops)};
        strbuf out = {0};
        for (size_t at = 0; at < strlen(text); at += size) {
            const str piece = {text + at, MIN(size, strlen(text) - at)};
            const str released = stop_filter_feed(&filter, piece, at + size >= strlen(text));
            strbuf_append(&out, released.ptr, released.len);
        }
        assert_string_equal(out.data, expected);
        assert_string_equal(filter.found ? filter.found->ptr : "", found);
        strbuf_free(&out);
        strbuf_free(&filter.pending);
    }
}

TEST(text_ends_before_a_stop_string) {
    check("one END two", "one ", "END");
    check("END", "", "END");
    check("aaaab END", "aa", "aab");
    check("x\n\n\nUser: y", "x\n", "\n\nUser:");
}

TEST(a_false_start_is_released) {
    check("EN ENd aa\n\nUser", "EN ENd aa\n\nUser", "");
}

TEST(only_a_possible_start_is_held_back) {
    const str stop = str_of("END");
    stop_filter filter = {.stops = &stop, .n_stops = 1};
    assert_true(str_is(stop_filter_feed(&filter, str_of("the EN"), false), "the "));
    assert_true(str_is(stop_filter_feed(&filter, str_of("E"), false), "EN"));
    strbuf_free(&filter.pending);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_ends_before_a_stop_string),
        cmocka_unit_test(a_false_start_is_released),
        cmocka_unit_test(only_a_possible_start_is_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

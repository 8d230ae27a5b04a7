#include "unit.h"

#include "base/file.h"
#include "base/half.h"
#include "base/json.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

TEST(every_half_survives_a_round_trip) {
    for (uint32_t bits = 0; bits <= 0xFFFF; bits++) {
        const float value = half_to_float((uint16_t)bits);
        if (isnan(value))
            assert_true(isnan(half_to_float(float_to_half(value))));
        else
            assert_int_equal(float_to_half(value), bits);
    }
    assert_true(half_to_float(1) == 0x1p-24f);
    assert_true(half_to_float(0xFBFF) == -65504.0f);
}

TEST(halves_round_to_nearest_even) {
    for (uint16_t low = 0; low < 0x7BFF; low++) {
        const float middle = (half_to_float(low) + half_to_float(low + 1)) / 2;
        assert_int_equal(float_to_half(middle), low + low % 2);
        assert_int_equal(float_to_half(nextafterf(middle, 0)), low);
        assert_int_equal(float_to_half(nextafterf(middle, INFINITY)), low + 1);
    }
    assert_int_equal(float_to_half(65519.0f), 0x7BFF);
    assert_int_equal(float_to_half(65520.0f), 0x7C00);
}

TEST(an_error_stays_on_one_line) {
    wyrm_error err;
    assert_int_equal(FAIL(&err, WYRM_ERR_IO, "a%sb", "\n\033"), WYRM_ERR_IO);
    error_prefix(&err, "part %d", 2);
    assert_string_equal(err.message, "part 2: a??b");
}

TEST(impossible_sizes_are_refused) {
    arena a = {0};
    assert_null(arena_alloc(&a, SIZE_MAX / 4, 8));
    int *items = NULL;
    size_t capacity = 0;
    assert_false(ARRAY_RESERVE(items, capacity, SIZE_MAX / 4));
    assert_int_equal(capacity, 0);
}

TEST(an_arena_hands_out_distinct_zeroed_memory) {
    arena a = {0};
    for (size_t size = 1; size < 100000; size = size * 3 / 2 + 1) {
        unsigned char *bytes = arena_alloc(&a, size, 1);
        assert_int_equal((uintptr_t)bytes % 16, 0);
        assert_true(bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
        memset(bytes, 0xFF, size);
    }
    arena_free(&a);
}

TEST(a_replaced_file_reads_back_within_its_limit) {
    wyrm_error err;
    char path[PATH_BYTES];
    ASSERT_OK(path_format(path, &err, "replaced-%d", (int)getpid()));
    ASSERT_OK(file_replace(path, "old contents", 12, &err));
    ASSERT_OK(file_replace(path, "new", 3, &err));
    strbuf text = {0};
    ASSERT_OK(file_read(path, 3, &text, &err));
    assert_string_equal(text.data, "new");
    assert_int_equal(file_read(path, 2, &text, &err), WYRM_ERR_FORMAT);
    strbuf_free(&text);
    unlink(path);
}

TEST(wyrm_home_wins_over_the_xdg_folders) {
    wyrm_error err;
    char path[PATH_BYTES];
    unsetenv("WYRM_HOME");
    unsetenv("XDG_DATA_HOME");
    setenv("HOME", "/home/u", 1);
    setenv("XDG_CACHE_HOME", "/cache", 1);
    ASSERT_OK(home_folder(HOME_DATA, "models", path, &err));
    assert_string_equal(path, "/home/u/.local/share/wyrm/models");
    ASSERT_OK(home_folder(HOME_CACHE, "kernels", path, &err));
    assert_string_equal(path, "/cache/wyrm/kernels");
    setenv("WYRM_HOME", "/w", 1);
    ASSERT_OK(home_folder(HOME_CACHE, "kernels", path, &err));
    assert_string_equal(path, "/w/kernels");
}

TEST(decoding_leaves_the_hosts_allocator_alone) {
    wyrm_error err;
    json_malloc_t before, after;
    json_t *value;
    json_get_alloc_funcs(&before, NULL);
    ASSERT_OK(json_decode(str_of("[1]"), 0, &value, NULL, &err));
    json_get_alloc_funcs(&after, NULL);
    assert_true(json_is_array(value) && before == after);
    json_decref(value);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_survives_a_round_trip),
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(an_error_stays_on_one_line),
        cmocka_unit_test(impossible_sizes_are_refused),
        cmocka_unit_test(an_arena_hands_out_distinct_zeroed_memory),
        cmocka_unit_test(a_replaced_file_reads_back_within_its_limit),
        cmocka_unit_test(decoding_leaves_the_hosts_allocator_alone),
        cmocka_unit_test(wyrm_home_wins_over_the_xdg_folders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "base/util.h"
#include "platform/cores.h"
#include "platform/system.h"
#include "unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct cluster {
    int cores, capacity, mhz;
    unsigned midr;
} cluster;

enum { SHOW_MIDR = 1, SHOW_CAPACITY = 2, SHOW_CLOCK = 4, SHOW_ALL = 7, PAIRED_THREADS = 8 };

static const cluster snapdragon_888[] = {
    {4, 325, 1804, 0x412FD050}, {3, 828, 2419, 0x411FD410}, {1, 1024, 2841, 0x411FD440}, {0}};
static const cluster snapdragon_8_gen_3[] = {{2, 379, 2265, 0x410FD801},
                                             {3, 923, 3148, 0x410FD811},
                                             {2, 867, 2956, 0x410FD811},
                                             {1, 1024, 3398, 0x410FD821},
                                             {0}};
static const cluster snapdragon_8_elite[] = {{6, 792, 3532, 0x514F0014}, {2, 1024, 4320, 0x513F0014}, {0}};
static const cluster snapdragon_8_elite_5[] = {{6, 741, 3628, 0x512F0021}, {2, 1024, 4608, 0x511F0021}, {0}};
static const cluster two_big_six_little[] = {{6, 380, 1700, 0x51DF805E}, {2, 1024, 2208, 0x411FD410}, {0}};
static const cluster all_little[] = {{8, 1024, 2000, 0x410FD034}, {0}};
static const cluster desktop[] = {{16, 1024, 4000, 0}, {0}};

static void put(int index, const char *folder, const char *name, const char *format, unsigned value) {
    char path[PATH_BYTES], file[PATH_BYTES], text[64];
    wyrm_error err;
    assert_true(system_path(path, "/sys/devices/system/cpu/cpu%d/%s", index, folder));
    ASSERT_OK(folder_create(path, &err));
    ASSERT_OK(path_format(file, &err, "%s/%s", path, name));
    FILE *out = fopen(file, "w");
    assert_non_null(out);
    snprintf(text, sizeof text, format, value);
    fputs(text, out);
    fclose(out);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where) {
    (void)info, (void)kind, (void)where;
    return remove(path);
}

static core_layout fake(const cluster *clusters, int show) {
    char root[] = "cores-XXXXXX";
    assert_non_null(mkdtemp(root));
    setenv("WYRM_SYSROOT", root, 1);
    int n = 0;
    for (const cluster *c = clusters; c && c->cores; c++)
        for (int end = n + c->cores; n < end; n++) {
            if (show & SHOW_MIDR)
                put(n, "regs/identification", "midr_el1", "0x%016x\n", c->midr);
            if (show & SHOW_CAPACITY)
                put(n, ".", "cpu_capacity", "%u\n", (unsigned)c->capacity);
            if (show & SHOW_CLOCK)
                put(n, "cpufreq", "cpuinfo_max_freq", "%u\n", (unsigned)c->mhz * 1000);
            if (show & PAIRED_THREADS)
                put(n, "topology", "thread_siblings_list", "%u,99\n", (unsigned)n % 8);
        }
    if (n)
        put(0, "..", "present", "0,1-%u\n", (unsigned)n - 1);
    core_layout layout;
    cores_read(&layout);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return layout;
}

#define ASSERT_CHOICE(call, want_mask, want_threads) \
    do {                                             \
        const core_choice got = call;                \
        assert_int_equal(got.mask, want_mask);       \
        assert_int_equal(got.threads, want_threads); \
    } while (0)

TEST(any_one_source_finds_the_efficiency_cores) {
    static const struct {
        const cluster *chip;
        uint64_t mask;
        int prompt, generation;
    } cases[] = {
        {snapdragon_888, 0xF0, 4, 4},     {snapdragon_8_gen_3, 0xFC, 6, 6},
        {snapdragon_8_elite, 0xFF, 8, 6}, {snapdragon_8_elite_5, 0xFF, 8, 6},
        {two_big_six_little, 0xC0, 2, 2}, {all_little, 0xFF, 8, 8},
    };
    static const int sources[] = {SHOW_ALL, SHOW_MIDR, SHOW_CAPACITY, SHOW_CLOCK};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t s = 0; s < COUNT_OF(sources); s++) {
            const core_layout layout = fake(cases[i].chip, sources[s]);
            assert_int_equal(layout.present, 0xFF);
            ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0, 0, true), cases[i].mask, cases[i].prompt);
            ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0, 0, false), cases[i].mask, cases[i].generation);
        }
}

TEST(unreadable_cores_count_as_alike) {
    core_layout layout = fake(NULL, 0);
    assert_int_equal(layout.present, cores_allowed());
    ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0, 0, false), 0xFF, 8);
    layout = fake(snapdragon_888, 0);
    ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0, 0, true), 0xFF, 8);
}

TEST(a_core_with_two_threads_counts_once) {
    const core_layout layout = fake(desktop, SHOW_CLOCK | PAIRED_THREADS);
    ASSERT_CHOICE(cores_choose(&layout, 0xFFFF, 0, 0, false), 0xFFFF, 8);
    ASSERT_CHOICE(cores_choose(&layout, 0xFFFF, 0, 16, true), 0xFFFF, 16);
    ASSERT_CHOICE(cores_choose(&layout, 0x0F00, 0, 0, true), 0x0F00, 4);
}

TEST(wishes_bend_to_the_allowed_cores) {
    const core_layout layout = fake(snapdragon_8_gen_3, SHOW_ALL);
    ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0, 4, false), 0xFC, 4);
    ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0, 8, false), 0xFF, 8);
    ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0, 99, false), 0xFF, 8);
    ASSERT_CHOICE(cores_choose(&layout, 0xFF, 0x0F, 0, false), 0x0F, 4);
    /* With its screen off, a Galaxy S24 allows cores 0, 1, 5 and 6. */
    ASSERT_CHOICE(cores_choose(&layout, 0x63, 0, 0, true), 0x60, 2);
    ASSERT_CHOICE(cores_choose(&layout, 0x63, 0, 6, true), 0x63, 4);
    ASSERT_CHOICE(cores_choose(&layout, 0x63, 0xFC, 6, true), 0x60, 2);
    ASSERT_CHOICE(cores_choose(&layout, 0x63, 0x80, 0, true), 0x60, 2);
    ASSERT_CHOICE(cores_choose(&layout, 0x03, 0, 0, true), 0x03, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_one_source_finds_the_efficiency_cores),
        cmocka_unit_test(unreadable_cores_count_as_alike),
        cmocka_unit_test(a_core_with_two_threads_counts_once),
        cmocka_unit_test(wishes_bend_to_the_allowed_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

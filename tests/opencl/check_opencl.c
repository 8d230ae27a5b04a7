/* What the op checks cannot reach: small buffers, hostile values, shortlists at their limits. */
#include "unit/unit.h"

#include "backend/check/fixture.h"
#include "backend/opencl/pack.h"
#include "backend/opencl/program.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

static const wyrm_engine_options options;
static device *dev;

TEST(packing_stays_within_its_share_of_growth) {
    for (uint32_t id = 0; id < TYPE_ID_END; id++) {
        const tensor_type *type = type_by_id(id);
        if (!type_is_supported(type))
            continue;
        const bool common = id == TYPE_Q4_0 || id == TYPE_Q8_0 || id == TYPE_Q4_K || id == TYPE_Q6_K;
        const double growth =
            (double)panel_bytes(form_of(type), 1024) / (double)type_bytes(type, PANEL_ROWS * 1024);
        if (growth > (common ? 1.05 : 1.25))
            fail_msg("%s grows %.3f times", type->name, growth);
    }
}

static void note_launches(void *user, const check_outcome *outcome) {
    *(uint64_t *)user += outcome->launches;
}

static uint64_t launches_of(const char *name) {
    wyrm_error err;
    uint64_t launches = 0;
    ASSERT_OK(check_device(
        dev, &(check_options){.seed = 1, .filter = name, .report = note_launches, .user = &launches}, &err));
    return launches;
}

TEST(a_matrix_larger_than_a_buffer_is_cut_up) {
    static const struct {
        const char *name;
        size_t kib;
    } cases[] = {{"head Q6_K", 256}, {"glu Q4_K", 128}, {"experts Q4_K", 300}};
    gpu_device *gpu = gpu_device_of(dev);
    const size_t usual = gpu->max_buffer;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *name = cases[i].name;
        const uint64_t whole = launches_of(name);
        gpu->max_buffer = cases[i].kib << 10;
        const uint64_t cut = launches_of(name);
        gpu->max_buffer = usual;
        assert_true(cut > whole);
    }
    gpu->max_buffer = 100 << 10;
    wyrm_error err;
    const wyrm_status status = check_device(dev, &(check_options){.filter = "experts Q4_K"}, &err);
    gpu->max_buffer = usual;
    assert_int_equal(status, WYRM_ERR_UNSUPPORTED);
    assert_non_null(strstr(err.message, "largest buffer"));
}

/* The case has four norms and four products. It runs a lone row twice, in which the two norms before
 * quantised products need no launch, and six rows once, with a launch to stage each product's input. */
TEST(a_lone_rows_norm_is_left_to_the_product_after_it) {
    assert_int_equal(launches_of("post norms"), 2 * (8 - 2) + 12);
}

/* A head whose logits are its bias, or NaN where the input is. */
typedef struct head {
    fixture f;
    program *prog;
    float stream[40 * 128];
} head;

enum { COLS = 64 };

static void head_open(head *h, type_id type, const float *bias, int width) {
    wyrm_error err;
    *h = (head){.f.random = 1};
    fixture_op(&h->f, OP_KEEP_OUTPUTS);
    op_matmul *o = &fixture_op(&h->f, OP_MATMUL)->matmul;
    o->in.x = fixture_field(&h->f, FIELD_INPUT, COLS);
    o->n_parts = 1;
    o->parts[0] =
        (struct matmul_part){fixture_matrix(&h->f, type, COLS, width), bias, fixture_buffer(&h->f, width)};
    h->f.plan.result = o->parts[0].out;
    assert_true(h->f.plan.strides[BUFFER_STREAM] <= 128);
    ASSERT_OK(backend_opencl.load(dev, &h->f.plan, &(program_limits){40, 40, 1, 1}, NULL, &h->prog, &err));
}

static step_result head_run(head *h, int n_rows, int shortlist) {
    step_row rows[40];
    int32_t outputs[40];
    for (int i = 0; i < n_rows; i++) {
        rows[i] = (step_row){0, .position = i};
        outputs[i] = i;
    }
    wyrm_error err;
    step_result result;
    const step s = {rows, n_rows, outputs, n_rows, h->stream, .shortlist = shortlist};
    ASSERT_OK(backend_opencl.submit(h->prog, &s, &err));
    ASSERT_OK(backend_opencl.wait(h->prog, &result, &err));
    return result;
}

static void head_close(head *h) {
    backend_opencl.unload(h->prog);
    arena_free(&h->f.memory);
}

enum { WIDTH = 2 * SELECT_SPAN + 7 };
static float logits[WIDTH];

static void check_shortlists(void) {
    static head h;
    head_open(&h, TYPE_Q8_0, logits, WIDTH);
    static const int lengths[] = {1, 2, 40, SELECT_MOST};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const step_result got = head_run(&h, 2, lengths[i]);
        assert_int_equal(got.width, lengths[i]);
        for (int place = 0; place < got.width; place++) {
            const int id = got.ids[got.stride + place];
            assert_in_range(id, 0, WIDTH - 1);
            assert_true(got.values[got.stride + place] == logits[id]);
            int rank = 0;
            for (int c = 0; c < WIDTH; c++)
                rank += logits[c] > logits[id] || (logits[c] == logits[id] && c < id);
            assert_int_equal(rank, place);
        }
    }
    assert_null(head_run(&h, 1, SELECT_MOST + 1).ids);
    head_close(&h);
}

TEST(a_shortlist_is_exact_whatever_the_order) {
    uint64_t random = 5;
    for (int pattern = 0; pattern < 4; pattern++) {
        for (int c = 0; c < WIDTH; c++) {
            /* All tied; rising, with the best in the short last span; crowded on a few lanes; coarse. */
            const int values[] = {0, c - WIDTH, -(c % 128), random_below(&random, 200) - 198};
            logits[c] = (float)values[pattern];
        }
        check_shortlists();
    }
}

TEST(a_shortlist_shows_what_is_not_finite) {
    static head h;
    const float spoilers[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(spoilers); i++) {
        for (int c = 0; c < WIDTH; c++)
            logits[c] = c == 5000 ? spoilers[i] : (float)c;
        head_open(&h, TYPE_Q8_0, logits, WIDTH);
        assert_false(isfinite(head_run(&h, 1, 1).values[0]));
        head_close(&h);
    }
}

TEST(rounding_to_bytes_neither_hides_a_nan_nor_spreads_it) {
    static head h;
    head_open(&h, TYPE_Q4_0, NULL, 20);
    const int batches[] = {1, 3, 40}, stride = h.f.plan.strides[BUFFER_STREAM];
    h.stream[h.f.fields[0].at.offset + 7] = NAN;
    h.stream[stride + h.f.fields[0].at.offset] = 1e-38f;
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        const step_result got = head_run(&h, batches[i], 0);
        for (int row = 0; row < batches[i]; row++)
            assert_int_equal(isnan(got.values[row * got.stride + 19]) != 0, row == 0);
    }
    head_close(&h);
}

static int open_device(void **state) {
    (void)state;
    return backend_opencl.open(&options, &dev, NULL) != WYRM_OK;
}

static int close_device(void **state) {
    (void)state;
    backend_opencl.close(dev);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packing_stays_within_its_share_of_growth),
        cmocka_unit_test(a_matrix_larger_than_a_buffer_is_cut_up),
        cmocka_unit_test(a_lone_rows_norm_is_left_to_the_product_after_it),
        cmocka_unit_test(a_shortlist_is_exact_whatever_the_order),
        cmocka_unit_test(a_shortlist_shows_what_is_not_finite),
        cmocka_unit_test(rounding_to_bytes_neither_hides_a_nan_nor_spreads_it),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}

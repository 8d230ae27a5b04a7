/* The pacer in closed loop with a simulated phone, whose temperatures follow the work that it does.
 *
 * Its constants are fitted to what an owner measured on a Galaxy S24 Ultra: non-stop work reached SEVERE
 * after 142 s on the NPU and 492 s on the CPU. It is a model, and shows nothing else about a real phone. */
#include "unit.h"

#include "base/random.h"
#include "base/util.h"
#include "host/pacer.h"

#include <math.h>
#include <stdio.h>

#define RESTING 31.0 /* degrees Celsius of the skin */
#define SEVERE 44.0
#define HOUR 3600.0

typedef struct load {
    const char *name;
    double skin_rise, chip_rise; /* degrees that endless work would add; the chip's are above the skin */
    heat_part part;
    double step; /* seconds */
} load;

static const load loads[] = {
    {"NPU reply", 31, 52, HEAT_NPU, 0.03},
    {"NPU prompt", 31, 52, HEAT_NPU, 1.5},
    {"CPU reply", 15.2, 38, HEAT_CPU, 0.05},
    {"CPU prompt", 15.2, 38, HEAT_CPU, 20},
};

typedef enum sensor { WORKS, ABSENT, STUCK_LOW, STUCK_HIGH, PATCHY, SLOW } sensor;

typedef struct senses {
    const char *name;
    sensor headroom, status, battery, chip;
    double least_share; /* of the work that would hold the phone just at SEVERE */
} senses;

typedef struct phone {
    load load;
    senses senses;
    double now, skin, felt, battery, chip; /* `felt` is the skin's sensor, which lags */
    double worked, hottest, severe_at;
    double slow_headroom, slow_taken;
    uint64_t random;
    heat_reading reading;
} phone;

static phone cool_phone(load l, senses s) {
    return (phone){l,           s,
                   0,           RESTING,
                   RESTING,     RESTING - 3,
                   RESTING,     .slow_taken = -100,
                   .random = 1, .reading.taken = -100};
}

static void pass_time(phone *p, double seconds, bool working) {
    for (double left = seconds; left > 0;) {
        const double dt = fmin(left, 0.25);
        left -= dt;
        p->now += dt;
        p->worked += working * dt;
        p->skin += (RESTING + working * p->load.skin_rise - p->skin) * dt / 250;
        p->felt += (p->skin - p->felt) * dt / 8;
        p->battery += (p->skin - 3 - p->battery) * dt / 35;
        p->chip += (p->skin + working * p->load.chip_rise - p->chip) * dt / 3;
        p->hottest = fmax(p->hottest, p->felt);
        if (p->felt >= SEVERE && p->severe_at == 0)
            p->severe_at = p->now;
    }
}

static double sense(phone *p, sensor s, double truth, double low, double high) {
    if (s == ABSENT || (s == PATCHY && random_below(&p->random, 3) == 0))
        return NAN;
    return s == STUCK_LOW ? low : s == STUCK_HIGH ? high : truth;
}

static const heat_reading *read_heat(phone *p) {
    if (p->now - p->reading.taken < 2)
        return &p->reading;
    const senses *s = &p->senses;
    const double felt = round(p->felt * 10) / 10;
    if (s->headroom != SLOW || p->now - p->slow_taken > 10.5) {
        p->slow_headroom = 1 + (felt - SEVERE) / 30;
        p->slow_taken = p->now;
    }
    const int level = (felt >= SEVERE - 4) + (felt >= SEVERE - 2) + (felt >= SEVERE);
    const double status = sense(p, s->status, level, HEAT_NONE, HEAT_LIGHT);
    p->reading = (heat_reading){
        {isnan(status) ? HEAT_UNKNOWN : (int)status, sense(p, s->headroom, p->slow_headroom, 0.3, 1.4)},
        {NAN, NAN, NAN, NAN},
        p->now};
    p->reading.celsius[HEAT_BATTERY] = sense(p, s->battery, round(p->battery * 10) / 10, 25, 60);
    p->reading.celsius[p->load.part] = sense(p, s->chip, round(p->chip * 10) / 10, 25, 115);
    return &p->reading;
}

/* As the governor does it: a reading that is asked for before a step is there after it. */
static void work_until(phone *p, pacer *pace, double end) {
    while (p->now < end) {
        for (double rest; pacer_observe(pace, read_heat(p)), (rest = pacer_rest(pace, p->now)) > 1e-6;)
            pass_time(p, fmin(rest, 0.2), false);
        const double started = p->now;
        pass_time(p, p->load.step, true);
        pacer_count_step(pace, started, p->now);
    }
}

static const senses all = {"everything", .least_share = 0.8};
static const senses none = {"nothing", ABSENT, ABSENT, ABSENT, ABSENT, 0};

TEST(without_pacing_the_model_overheats_as_the_phone_did) {
    phone npu = cool_phone(loads[0], none), cpu = cool_phone(loads[2], none);
    pacer first = pacer_new(), second = pacer_new();
    work_until(&npu, &first, 600);
    work_until(&cpu, &second, 600);
    assert_in_range(npu.severe_at, 135, 150);
    assert_in_range(cpu.severe_at, 470, 515);
    assert_true(npu.worked == npu.now && cpu.worked == cpu.now);
}

TEST(it_stays_below_severe_and_does_most_of_the_possible_work) {
    const senses cases[] = {
        all,
        {"headroom alone", WORKS, ABSENT, ABSENT, ABSENT, 0.8},
        {"headroom every 10 s", SLOW, .least_share = 0.8},
        {"status alone", ABSENT, WORKS, ABSENT, ABSENT, 0.75},
        {"sensors alone", ABSENT, ABSENT, WORKS, WORKS, 0.7},
        {"battery alone", ABSENT, ABSENT, WORKS, ABSENT, 0.7},
        {"status never moves", ABSENT, STUCK_LOW, WORKS, WORKS, 0.7},
        {"status stuck at light", ABSENT, STUCK_HIGH, WORKS, WORKS, 0.7},
        {"headroom stuck low", STUCK_LOW, .least_share = 0.75},
        {"headroom stuck high", STUCK_HIGH, .least_share = 0.75},
        {"only the battery true", STUCK_LOW, STUCK_LOW, WORKS, STUCK_HIGH, 0.7},
        {"battery stuck high", ABSENT, WORKS, STUCK_HIGH, STUCK_LOW, 0.75},
        {"all patchy", PATCHY, PATCHY, PATCHY, PATCHY, 0.7},
    };
    int failures = 0;
    for (const senses *s = cases; s < cases + COUNT_OF(cases); s++)
        for (const load *l = loads; l < loads + COUNT_OF(loads); l++) {
            phone p = cool_phone(*l, *s);
            pacer pace = pacer_new();
            work_until(&p, &pace, HOUR / 2);
            const double worked = p.worked, half_time = p.now;
            work_until(&p, &pace, HOUR);
            const double duty = (p.worked - worked) / (p.now - half_time);
            const double share = duty / ((SEVERE - RESTING) / l->skin_rise);
            const bool good = p.hottest < SEVERE && share >= s->least_share;
            failures += !good;
            printf("%-22s %-10s  %.1f C short of SEVERE, duty %.2f, %.0f%% of the possible%s\n", s->name,
                   l->name, SEVERE - p.hottest, duty, 100 * share, good ? "" : "  FAILED");
        }
    assert_int_equal(failures, 0);
}

TEST(a_cool_phone_is_not_slowed_and_one_that_has_rested_starts_at_full_speed) {
    phone p = cool_phone(loads[0], all);
    pacer pace = pacer_new();
    work_until(&p, &pace, 60);
    assert_true(p.worked == p.now);
    work_until(&p, &pace, 600);
    assert_true(pace.duty < 0.5);
    pass_time(&p, 600, false);
    pacer_observe(&pace, read_heat(&p));
    assert_true(pace.duty == 1 && pacer_rest(&pace, p.now) == 0);
}

TEST(the_duty_is_steady_once_the_phone_is_warm) {
    phone p = cool_phone(loads[0], all);
    pacer pace = pacer_new();
    work_until(&p, &pace, 900);
    const double settled = pace.duty;
    for (int second = 901; second < 1500; second++) {
        work_until(&p, &pace, second);
        assert_true(fabs(pace.duty - settled) < 0.05);
    }
}

TEST(a_phone_that_starts_at_severe_cools_and_still_works) {
    phone p = cool_phone(loads[0], all);
    pacer pace = pacer_new();
    pass_time(&p, 200, true);
    const double worked = p.worked;
    work_until(&p, &pace, 260);
    assert_true(p.worked > worked + 2);
    work_until(&p, &pace, 400);
    assert_true(p.felt < SEVERE - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_pacing_the_model_overheats_as_the_phone_did),
        cmocka_unit_test(it_stays_below_severe_and_does_most_of_the_possible_work),
        cmocka_unit_test(a_cool_phone_is_not_slowed_and_one_that_has_rested_starts_at_full_speed),
        cmocka_unit_test(the_duty_is_steady_once_the_phone_is_warm),
        cmocka_unit_test(a_phone_that_starts_at_severe_cools_and_still_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

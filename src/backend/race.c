#include "backend/race.h"

#include "base/median.h"
#include "base/util.h"

#include <math.h>

/* A candidate is judged by how it did beside the others in each round, since a round is short enough to have
 * one temperature. Medians drop the turns that another program disturbed. */
static void settle(double logs[][RACE_MOST_ROUNDS], int count, int rounds, double *seconds) {
    double levels[RACE_MOST_ROUNDS] = {0};
    for (int r = 1; r < rounds; r++) {
        double changes[RACE_MOST_CANDIDATES];
        int n = 0;
        for (int i = 0; i < count; i++)
            if (isfinite(seconds[i]))
                changes[n++] = logs[i][r] - logs[i][0];
        levels[r] = n > 0 ? median(changes, n) : 0;
    }
    for (int i = 0; i < count; i++)
        for (int r = 0; r < rounds; r++)
            logs[i][r] -= levels[r];
    const double level = median(levels, rounds);
    for (int i = 0; i < count; i++)
        if (isfinite(seconds[i]))
            seconds[i] = exp(median(logs[i], rounds) + level);
}

bool race_run(const race *r, double *seconds) {
    const int count = r->count;
    double logs[RACE_MOST_CANDIDATES][RACE_MOST_ROUNDS] = {{0}};
    const double start = clock_seconds();
    int rounds = 0;
    for (int i = 0; i < count; i++)
        seconds[i] = 0;
    do {
        for (int place = 0; place < 2 * count; place++) {
            /* Each round begins further on, so that none always has the coolest and the hottest turn. */
            const int along = place < count ? place : 2 * count - 1 - place;
            const int i = (along + rounds * count / RACE_PLANNED_ROUNDS) % count;
            if (isfinite(seconds[i]) && isnan(seconds[i] = r->take_turn(r->user, i)))
                return false;
            logs[i][rounds] += log(MAX(seconds[i], 1e-9)) / 2;
        }
        rounds++;
    } while (rounds < MIN(r->most_rounds, RACE_MOST_ROUNDS) &&
             (clock_seconds() - start) * (rounds + 1) / rounds <= r->seconds);
    settle(logs, count, rounds, seconds);
    return true;
}

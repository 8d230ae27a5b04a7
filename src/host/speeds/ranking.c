#include "host/speeds/ranking.h"

#include "base/util.h"

#include <math.h>

#define SECOND_COPY_GAIN 1.03 /* a second device must bring at least this, for the memory that it takes */

enum { MAX_WORKLOADS = 4 };

/* The one that is expected; or a question, a file to look at, a coding assistant's first request and one of
 * its later turns, each cut down to the context. */
static int workloads_for(const wyrm_engine_options *options, workload list[MAX_WORKLOADS]) {
    static const workload usual[MAX_WORKLOADS] = {
        {0, 64, 128}, {0, 2048, 128}, {0, 8192, 128}, {8192, 128, USUAL_REPLY}};
    if (options->expected_prompt > 0) {
        const int reply = options->expected_reply;
        list[0] = (workload){0, options->expected_prompt, reply < 0 ? USUAL_REPLY : MIN(reply, USUAL_REPLY)};
        return 1;
    }
    const int most = options->context > 0 ? options->context : INT32_MAX;
    for (int i = 0; i < MAX_WORKLOADS; i++)
        list[i] = (workload){MIN(usual[i].depth, most), MIN(usual[i].prompt, most), usual[i].reply};
    return MAX_WORKLOADS;
}

static double seconds_on(const line_up *up, const layout *y, const wyrm_engine_options *options, workload w) {
    const forecast pair[] = {forecast_of(up->first, options),
                             forecast_of(up->second ? up->second : up->first, options)};
    const forecast *end = pair + (up->second ? 2 : 1);
    double best = INFINITY;
    for (const forecast *reader = pair; reader < end; reader++)
        for (const forecast *writer = pair; writer < end; writer++)
            best = MIN(best, forecast_prompt(reader, w, 0) + forecast_reply(writer, w, 0) +
                                 forecast_hand_over(reader, writer, forecast_new_bytes(y, w.prompt)));
    /* An engine that is opened for one request must earn the second load with it. */
    const bool pays_load = up->second && options->expected_prompt > 0;
    return best + (pays_load ? up->second->load : 0);
}

static int list_line_ups(const speed_table *table, line_up *list) {
    int count = 0;
    for (const device_speed *a = table->speeds; a < table->speeds + table->count; a++) {
        if (!a->mapped)
            list[count++] = (line_up){.first = a};
        for (const device_speed *b = table->speeds; b < a; b++) {
            const bool a_first = b->mapped || (!a->mapped && a->prompt_token < b->prompt_token);
            if (a->backend != b->backend)
                list[count++] = (line_up){.first = a_first ? a : b, .second = a_first ? b : a};
        }
    }
    return count;
}

static double handicapped(const line_up *up) {
    return up->regret * (up->second ? SECOND_COPY_GAIN : 1);
}

int rank_line_ups(const speed_table *table, const layout *y, const wyrm_engine_options *options,
                  line_up ranked[MAX_LINE_UPS]) {
    const int count = list_line_ups(table, ranked);
    workload workloads[MAX_WORKLOADS];
    const int n_workloads = workloads_for(options, workloads);
    for (const workload *w = workloads; w < workloads + n_workloads; w++) {
        double seconds[MAX_LINE_UPS], least = INFINITY;
        for (int i = 0; i < count; i++) {
            seconds[i] = MAX(seconds_on(&ranked[i], y, options, *w), 1e-9);
            least = MIN(least, seconds[i]);
        }
        for (int i = 0; i < count; i++)
            ranked[i].regret = MAX(ranked[i].regret, seconds[i] / least);
    }
    for (int i = 1; i < count; i++) {
        const line_up moved = ranked[i];
        int to = i;
        for (; to > 0 && handicapped(&ranked[to - 1]) > handicapped(&moved); to--)
            ranked[to] = ranked[to - 1];
        ranked[to] = moved;
    }
    return count;
}

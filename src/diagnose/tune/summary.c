/* What the reports of tune and doctor make of the speeds. */
#include "diagnose/tune/tuning.h"

#include "base/util.h"
#include "diagnose/doctor.h"
#include "host/devices.h"
#include "host/speeds/key.h"
#include "host/speeds/ranking.h"
#include "model/model.h"

void summarise_speed(tuning *t, const device_speed *speed, json_t *item) {
    static const int depths[] = {0, 4096};
    const forecast f = forecast_of(speed, &t->engine);
    report *r = &t->report;
    json_t *rates = report_add(r, item, "rates", json_array());
    for (size_t i = 0; i < COUNT_OF(depths); i++) {
        const workload prompt = {.depth = depths[i], .prompt = 512},
                       reply = {.depth = depths[i], .reply = 128};
        json_t *rate = report_add(r, rates, NULL, json_object());
        report_int(r, rate, "depth", depths[i]);
        report_real(r, rate, "pp512", per_second(prompt.prompt, forecast_prompt(&f, prompt, 0)));
        report_real(r, rate, "tg128", per_second(reply.reply, forecast_reply(&f, reply, 0)));
    }
}

static bool covers(const speed_table *table, const backend *b) {
    for (int i = 0; i < table->count; i++)
        if (table->speeds[i].backend == b)
            return true;
    return false;
}

void summarise_auto(tuning *t, bool every_device) {
    static const int prompts[] = {0, 64, 2048}; /* 0 for a chat or a server */
    report *r = &t->report;
    json_t *choices = report_add(r, r->root, "auto", json_array());
    wyrm_engine_options options = t->engine;
    const tower *model = &t->model->text;
    const backend_list usable = devices_for_auto(model, &options, NULL);
    const backend *const *candidates = usable.items;
    speed_table table = {0};
    speeds_find(t->model, &options, candidates, false, &table);
    for (const backend *const *b = candidates; *b && !every_device; b++)
        if (!covers(&table, *b))
            return;
    layout y;
    if (layout_for_options(&y, model, &options, NULL) != WYRM_OK)
        return;
    for (size_t i = 0; i < COUNT_OF(prompts); i++) {
        line_up ranked[MAX_LINE_UPS];
        options.expected_prompt = prompts[i];
        options.expected_reply = USUAL_REPLY;
        if (rank_line_ups(&table, &y, &options, ranked) == 0)
            return;
        const device_speed *second = ranked[0].second;
        json_t *item = report_add(r, choices, NULL, json_object());
        report_int(r, item, "prompt", prompts[i]);
        report_text(r, item, "first", ranked[0].first->backend->name);
        report_text(r, item, "second", second ? second->backend->name : "");
    }
}

void doctor_examine_tuning(examination *e) {
    report *r = &e->report;
    record_list list = {0};
    wyrm_error why;
    if (records_read(&list, &why) != WYRM_OK)
        doctor_find(e, FINDING_ADVICE, "Delete the file, and run 'wyrm tune'.",
                    "Stored speeds are ignored: %s.", why.message);
    const uint64_t machine = machine_key();
    json_t *section = report_add(r, r->root, "tuning", json_object());
    json_t *items = report_add(r, section, "speeds", json_array());
    bool tuned = false;
    for (size_t i = 0; i < list.count; i++) {
        const speed_record *record = &list.records[i];
        if (record->machine != machine)
            continue;
        tuned |= record->speed.tuned && record->failure.status == WYRM_OK;
        json_t *item = report_add(r, items, NULL, json_object());
        report_text(r, item, "model", record->model);
        report_add(r, item, "tuned", json_boolean(record->speed.tuned));
        record_describe(record, r, item);
    }
    report_add(r, section, "tuned", json_boolean(tuned));
    records_free(&list);
}

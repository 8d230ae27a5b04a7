/* Prints the simulated GPU's speed on a model.
 *     time_sample MODEL          from the smallest sample of it
 *     time_sample MODEL LAYERS   as placement gets it, with that many layers offloaded */
#include "host/speeds/timing.h"
#include "model/model.h"

#include <stdio.h>
#include <stdlib.h>

static void print_speed(const device_speed *s, int layers) {
    printf("{\"layers\": %d, \"reply_token\": %g, \"reply_depth\": %g, \"prompt_token\": %g, "
           "\"prompt_depth\": %g, \"load\": %g}\n",
           layers, s->reply_token, s->reply_depth, s->prompt_token, s->prompt_depth, s->load);
}

static wyrm_error time_smallest(const wyrm_model *model) {
    sample s;
    timed_device c = {.sample = &s, .speed.backend = &backend_gpu, .options = wyrm_engine_defaults()};
    if (sample_build(&s, &model->text, &c.options, 1, &c.failure) == WYRM_OK) {
        timed_device_open(&c, 0, 1);
        time_devices(&c, 1, &(time_limit){.seconds = 1});
        timed_device_close(&c);
        print_speed(&c.speed, s.model.n_layers);
    }
    sample_free(&s);
    return c.failure;
}

static void find_partial(const wyrm_model *model, int layers) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.gpu_layers = layers;
    speed_table table;
    speeds_find(model, &options, (const backend *[]){&backend_gpu, NULL}, true, &table);
    for (int i = 0; i < table.count; i++)
        print_speed(&table.speeds[i], layers);
}

int main(int argc, char **argv) {
    wyrm_model *model = NULL;
    wyrm_error err = {0};
    if (argc > 1 && wyrm_model_open(argv[1], &model, &err) == WYRM_OK) {
        if (argc > 2)
            find_partial(model, (int)strtol(argv[2], NULL, 10));
        else
            err = time_smallest(model);
    }
    wyrm_model_close(model);
    fputs(err.message, stderr);
    return err.status != WYRM_OK;
}

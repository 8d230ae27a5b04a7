/* time_sample MODEL: times the smallest sample of a model on the simulated GPU, and prints what that gives.
 */
#include "engine/model.h"
#include "engine/tuning/race.h"

#include <stdio.h>

int main(int argc, char **argv) {
    wyrm_model *model;
    wyrm_error err = {0};
    sample s;
    contender c = {.sample = &s, .speed.backend = &backend_gpu, .options = wyrm_engine_defaults()};
    if (argc != 2 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK ||
        sample_build(&s, &model->description, &c.options, 1, &err) != WYRM_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    contender_open(&c, 0, 1);
    race_contenders(&c, 1, &(pace){.seconds = 1, .most_steps = 1});
    contender_close(&c);
    fprintf(stderr, "%s", c.failure.message);
    printf("{\"layers\": %d, \"reply_token\": %g, \"reply_depth\": %g, \"prompt_token\": %g, "
           "\"prompt_depth\": %g, \"load\": %g}\n",
           s.model.n_layers, c.speed.reply_token, c.speed.reply_depth, c.speed.prompt_token,
           c.speed.prompt_depth, c.speed.load);
    sample_free(&s);
    wyrm_model_close(model);
    return contender_failed(&c);
}

/* check_bus_errors MODEL: a program with a handler of its own for SIGBUS cuts MODEL short under an engine,
 * and then faults on a mapping of its own. It prints what it sees. Not under cmocka, which takes that signal.
 */
#include "base/file.h"
#include "wyrm.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void on_bus_error(int number) {
    (void)number;
    _exit(7);
}

static const char *evaluate(wyrm_engine *engine, wyrm_error *err) {
    const wyrm_input input = {0, (wyrm_token[]){1, 2}, 2, 1};
    return wyrm_eval(engine, &input, 1, 0, err) == WYRM_OK ? "ok" : err->message;
}

int main(int argc, char **argv) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "ref";
    wyrm_model *model;
    wyrm_engine *engine;
    wyrm_error err;
    mapping own;
    signal(SIGBUS, on_bus_error);
    if (argc != 2 || file_map(argv[1], &own, &err) != WYRM_OK ||
        wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 2;
    wyrm_model_close(model);
    puts(signal(SIGBUS, on_bus_error) == on_bus_error ? "handler restored" : "handler lost");
    if (wyrm_model_open(argv[1], &model, &err) != WYRM_OK ||
        wyrm_engine_open(model, &options, &engine, &err) != WYRM_OK)
        return 2;
    puts(evaluate(engine, &err));
    if (truncate(argv[1], 0) != 0)
        return 2;
    puts(evaluate(engine, &err));
    fflush(stdout);
    return *(const volatile uint8_t *)own.data;
}

#include "cli/options.h"

#include "base/str.h"
#include "base/util.h"
#include "wyrm.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static bool is_whole_number(const char *text, const char *end) {
    return end != text && *end == '\0' && !isspace((unsigned char)*text);
}

wyrm_status parse_integer(const char *text, int64_t min, int64_t max, int64_t *value, wyrm_error *err) {
    char *end;
    errno = 0;
    const long long number = strtoll(text, &end, 10);
    if (!is_whole_number(text, end) || errno || number < min || number > max)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects a whole number from %" PRId64 " to %" PRId64, min, max);
    *value = number;
    return WYRM_OK;
}

static wyrm_status parse_float(const char *text, double min, double max, float *value, wyrm_error *err) {
    char *end;
    const double number = strtod(text, &end);
    if (!is_whole_number(text, end) || !(number >= min && number <= max))
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects a number from %g to %g", min, max);
    *value = (float)number;
    return WYRM_OK;
}

wyrm_status parse_choice(const char *text, const char *choices, int *index, wyrm_error *err) {
    const char *choice = choices;
    for (int i = 0; *choice; i++) {
        const size_t len = strcspn(choice, "|");
        if (str_is((str){choice, len}, text)) {
            *index = i;
            return WYRM_OK;
        }
        choice += len + (choice[len] == '|');
    }
    return FAIL(err, WYRM_ERR_ARGUMENT, "expects one of %s", choices);
}

wyrm_status parse_switch(const char *text, void *field, wyrm_error *err) {
    static const wyrm_switch meanings[] = {WYRM_ON, WYRM_OFF, WYRM_AUTO};
    int index;
    if (parse_choice(text, "on|off|auto|1|0|-1|true|false", &index, NULL) != WYRM_OK)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects on, off or auto");
    *(wyrm_switch *)field = meanings[index % 3];
    return WYRM_OK;
}

wyrm_status parse_device(const char *text, void *field, wyrm_error *err) {
    /* A pair, A:B, is for the engine to judge. */
    const char *device = strchr(text, ':') ? text : wyrm_device_by_name(text);
    if (!device)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects auto, cpu, gpu, opencl, npu, ref, or two as in npu:cpu");
    *(const char **)field = device;
    return WYRM_OK;
}

wyrm_status option_store(const option *opt, const char *text, void *args, wyrm_error *err) {
    void *field = (char *)args + opt->offset;
    int64_t number;
    switch (opt->kind) {
    case OPTION_ON:
    case OPTION_OFF:
        *(bool *)field = opt->kind == OPTION_ON;
        break;
    case OPTION_INT:
        TRY(parse_integer(text, (int64_t)opt->min, (int64_t)opt->max, &number, err));
        *(int *)field = (int)number;
        break;
    case OPTION_FLOAT:
        return parse_float(text, opt->min, opt->max, field, err);
    case OPTION_TEXT:
    case OPTION_FILE:
    case OPTION_FOLDER:
    case OPTION_MODEL:
        *(const char **)field = text;
        break;
    case OPTION_CHOICE:
        return parse_choice(text, opt->value, field, err);
    case OPTION_CUSTOM:
        return opt->parse(text ? text : opt->implied, field, err);
    case OPTION_IGNORED:
        break;
    }
    return WYRM_OK;
}

#include "hub/catalog.h"

#include "base/util.h"

#include <strings.h>

/* Pulled models are stored under the long name, so a short name must never move to another. */
static const catalog_model models[] = {
    {"qwen2.5-coder-1.5b", "Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF:Q4_0",
     "qwen2.5-coder-1.5b-instruct-q4_0.gguf", "programming; the first choice for a phone", 1.0},
    {"qwen2.5-1.5b", "Qwen/Qwen2.5-1.5B-Instruct-GGUF:Q4_0", "qwen2.5-1.5b-instruct-q4_0.gguf",
     "general conversation", 1.0},
    {"qwen3-0.6b", "Qwen/Qwen3-0.6B-GGUF:Q8_0", "Qwen3-0.6B-Q8_0.gguf", "reasoning, in little memory", 0.6},
    {"qwen3-4b", "Qwen/Qwen3-4B-GGUF:Q4_K_M", "Qwen3-4B-Q4_K_M.gguf", "reasoning; the largest here", 2.3},
    {"smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0", NULL, "short answers in English", 0.7},
    {"smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", NULL, "the smallest; for a first test", 0.3},
};

const catalog_model *catalog_at(size_t index) {
    return index < COUNT_OF(models) ? &models[index] : NULL;
}

const catalog_model *catalog_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (strcasecmp(name, models[i].short_name) == 0 || strcasecmp(name, models[i].name) == 0)
            return &models[i];
    return NULL;
}

const char *catalog_shortest_name(const char *name) {
    const catalog_model *model = catalog_find(name);
    return model ? model->short_name : name;
}

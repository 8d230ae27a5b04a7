#include "hub/catalog.h"

#include "base/util.h"

#include <string.h>
#include <strings.h>

/* In order of memory. Pulled models are stored under the long name, so a short name must never move to
 * another. */
static const catalog_model models[] = {
    {"smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", NULL, "the smallest; for a first test", 257,
     137, 137},
    {"smolvlm-256m", "HuggingFaceTB/SmolVLM-256M-Instruct:Q8_0", NULL, "describes photos, in English", 489,
     167, 137},
    {"lfm2.5-350m", "LiquidAI/LFM2.5-350M-GGUF:Q4_K_M", "LFM2.5-350M-Q4_K_M.gguf",
     "extraction and tool calls", 219, 219, 219},
    {"smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0", NULL, "short answers in English", 690, 367,
     367},
    {"qwen3.5-0.8b", "unsloth/Qwen3.5-0.8B-GGUF:Q4_K_M", "Qwen3.5-0.8B-Q4_K_M.gguf",
     "many languages, in little memory", 508, 508, 508},
    {"qwen3-0.6b", "Qwen/Qwen3-0.6B-GGUF:Q8_0", "Qwen3-0.6B-Q8_0.gguf", "reasoning, in little memory", 610,
     610, 610},
    {"lfm2.5-1.2b", "LiquidAI/LFM2.5-1.2B-Instruct-GGUF:Q4_K_M", "LFM2.5-1.2B-Instruct-Q4_K_M.gguf",
     "fast conversation and tool calls", 697, 697, 697},
    {"llama3.2-1b", "bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_0", "Llama-3.2-1B-Instruct-Q4_0.gguf",
     "rewriting and summaries", 737, 737, 737},
    {"qwen2.5-coder-1.5b", "Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF:Q4_0",
     "qwen2.5-coder-1.5b-instruct-q4_0.gguf", "programming", 1017, 886, 886},
    {"qwen2.5-1.5b", "Qwen/Qwen2.5-1.5B-Instruct-GGUF:Q4_0", "qwen2.5-1.5b-instruct-q4_0.gguf",
     "conversation", 1017, 886, 886},
    {"lfm3-1.7b", "LiquidAI/LFM3-1.7B-GGUF:QAD-Q4_0", "LFM3-1.7B-QAD-Q4_0.gguf",
     "fast conversation and tool calls", 1001, 1001, 1001},
    {"qwen3.5-2b", "unsloth/Qwen3.5-2B-GGUF:Q4_K_M", "Qwen3.5-2B-Q4_K_M.gguf",
     "many languages; long contexts", 1222, 1222, 1222},
    {"gemma4-e2b", "unsloth/gemma-4-E2B-it-GGUF:Q4_0", "gemma-4-E2B-it-Q4_0.gguf",
     "many languages; reasoning", 2900, 1434, 1434},
    {"lfm2.5-2.6b", "LiquidAI/LFM2.5-2.6B-GGUF:QAD-Q4_0", "LFM2.5-2.6B-QAD-Q4_0.gguf",
     "conversation and tool calls", 1520, 1520, 1520},
    {"smollm3-3b", "bartowski/HuggingFaceTB_SmolLM3-3B-GGUF:Q4_0", "HuggingFaceTB_SmolLM3-3B-Q4_0.gguf",
     "reasoning, or else tool calls", 1728, 1728, 1728},
    {"smollm2-1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q8_0", NULL, "conversation in English", 3264, 1734,
     1734},
    {"llama3.2-3b", "bartowski/Llama-3.2-3B-Instruct-GGUF:Q4_0", "Llama-3.2-3B-Instruct-Q4_0.gguf",
     "conversation", 1833, 1833, 1833},
    {"granite4.2-3b", "ibm-granite/granite-4.2-3b-GGUF:Q4_0", "granite-4.2-3b-Q4_0.gguf",
     "tool calls and documents", 2030, 1893, 1893},
    {"qwen3-4b", "Qwen/Qwen3-4B-GGUF:Q4_K_M", "Qwen3-4B-Q4_K_M.gguf", "reasoning", 2382, 2382, 2382},
    {"qwen3.5-4b", "unsloth/Qwen3.5-4B-GGUF:Q4_0", "Qwen3.5-4B-Q4_0.gguf", "reasoning and programming", 2464,
     2464, 2464},
    {"gemma4-e4b", "unsloth/gemma-4-E4B-it-GGUF:Q4_0", "gemma-4-E4B-it-Q4_0.gguf",
     "many languages; reasoning", 4612, 2883, 2883},
    {"lfm2.5-8b-a1b", "LiquidAI/LFM2.5-8B-A1B-GGUF:Q4_0", "LFM2.5-8B-A1B-Q4_0.gguf",
     "experts; fast for its size", 4620, 4620, 970},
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

const catalog_model *catalog_sibling(const char *name) {
    static const char *const pairs[][2] = {
        {"smollm2-1.7b", "smollm2-135m"}, {"smollm2-360m", "smollm2-135m"}, {"lfm2.5-1.2b", "lfm2.5-350m"},
        {"llama3.2-3b", "llama3.2-1b"},   {"qwen3-4b", "qwen3-0.6b"},       {"qwen3.5-2b", "qwen3.5-0.8b"},
        {"qwen3.5-4b", "qwen3.5-0.8b"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strcmp(catalog_shortest_name(name), pairs[i][0]) == 0)
            return catalog_find(pairs[i][1]);
    return NULL;
}

bool catalog_adds_projector(const catalog_model *model) {
    return strstr(model->short_name, "qwen3.5-") || strstr(model->short_name, "gemma4-");
}

const char *catalog_shortest_name(const char *name) {
    const catalog_model *model = catalog_find(name);
    return model ? model->short_name : name;
}

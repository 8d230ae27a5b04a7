#include "text/chat/format.h"

#include "base/util.h"

#include <ctype.h>

static const reasoning_format reasoning_formats[] = {
    {"<think>", "</think>", "\n</think>\n\n"},
    {"<|channel>thought", "<channel|>", "\n<channel|>"},
    {"[THINK]", "[/THINK]", "[/THINK]"},
};

const reasoning_format *const reasoning_default = &reasoning_formats[0];

const reasoning_format *reasoning_format_find(const char *source) {
    for (size_t i = COUNT_OF(reasoning_formats); i-- > 0;)
        if (strstr(source, reasoning_formats[i].open) || strstr(source, reasoning_formats[i].close))
            return &reasoning_formats[i];
    return NULL;
}

#define SPACE "\\s{0,64}+"
#define NAME "([^\\s\"'<>(){}\\[\\],\\\\]{1,128}+)"

#define JSON_ARGUMENTS                                                                         \
    .values = VALUES_JSON, .arguments_open = "{~", .separator = ",~", .arguments_close = "~}", \
    .key_open = "\"", .key_close = "\":~"

/* Calls as JSON objects, in any of the wrappings that models put round them, or in none. */
#define JSON_PATTERNS                                                                                       \
    .head = "(?:(?:<tool_call>|<tools>|<function_call>|<\\|python_tag\\|>|```(?:json|xml)?)" SPACE "){0,2}" \
            "(?:\\[" SPACE ")?\\{" SPACE "(?:\"type\":" SPACE "\"function\"," SPACE ")?"                    \
            "\"name\"" SPACE ":" SPACE "\"" NAME "\"" SPACE "(?:," SPACE                                    \
            "\"(?:arguments|parameters)\"" SPACE ":" SPACE "(?=\\{)|(?=\\}))",                              \
    .tail =                                                                                                 \
        SPACE "\\}?" SPACE "[],;]?(?:" SPACE "(?:</tool_call>|</tools>|</function_call>|```(?![a-z]))){0,2}"

#define HERMES_CALLS                                                                                \
    .marker = "<tool_call>", .between = "~", .open = "<tool_call>~{~\"name\":~\"",                  \
    .after_name = "\",~\"arguments\":~", .close = "~}~</tool_call>",                                \
    .unmarked_open = {"{\"name\": \"", "{\n  \"name\": \""},                                        \
    .unmarked_after_name = {"\", \"arguments\":", "\",\n  \"arguments\":"}, .unmarked_close = "~}", \
    JSON_ARGUMENTS, JSON_PATTERNS

const call_format call_format_generic = {.name = "generic", HERMES_CALLS};

/* Qwen2.5, Qwen3, Granite 4 */
static const call_format hermes = {
    .name = "hermes", .signature = "<tool_call>{\"name\":\"probe\"", HERMES_CALLS};

static const call_format llama = {
    .name = "llama",
    .signature = "{\"name\":\"probe\",\"parameters\":{\"key\"",
    .between = ";~",
    .open = "{~\"name\":~\"",
    .after_name = "\",~\"parameters\":~",
    .close = "~}",
    .unmarked_open = {"{\"name\": \"", "{\"type\": \"function\", \"name\": \""},
    .unmarked_after_name = {"\", \"parameters\":", "\", \"parameters\":"},
    .unmarked_close = "~}",
    JSON_ARGUMENTS,
    JSON_PATTERNS,
};

static const call_format mistral = {
    .name = "mistral",
    .signature = "[TOOL_CALLS]probe[ARGS]",
    .marker = "[TOOL_CALLS]",
    .open = "[TOOL_CALLS]",
    .after_name = "[ARGS]",
    JSON_ARGUMENTS,
    .head = "\\[TOOL_CALLS]" SPACE NAME "\\[ARGS]" SPACE "(?=\\{)",
    .tail = SPACE,
};

static const call_format gemma = {
    .name = "gemma4",
    .signature = "<|tool_call>call:probe{",
    .marker = "<|tool_call>",
    .values = VALUES_QUOTED,
    .quote = "<|\"|>",
    .open = "<|tool_call>call:",
    .close = "<tool_call|>",
    .arguments_open = "{",
    .separator = ",~",
    .arguments_close = "}",
    .key_close = ":~",
    .head = "<\\|tool_call>call:" NAME "(?=\\{)",
    .tail = SPACE "(?:<tool_call\\|>)?(?:<\\|tool_response>)?",
};

const call_format call_format_lfm = {
    .name = "lfm",
    .signature = "<|tool_call_start|>[probe(",
    .marker = "<|tool_call_start|>",
    .values = VALUES_PYTHON,
    .list_open = "<|tool_call_start|>[",
    .between = ",~",
    .list_close = "]<|tool_call_end|>",
    .arguments_open = "(",
    .separator = ",~",
    .arguments_close = ")",
    .key_close = "=",
    .head = "<\\|tool_call_start\\|>" SPACE "\\[?" SPACE NAME "(?=\\()",
    .tail = SPACE "(?:," SPACE NAME "(?=\\()|]?" SPACE "(?:<\\|tool_call_end\\|>)?)",
};

/* Qwen3-Coder, Qwen3.5, LFM3 */
static const call_format qwen_xml = {
    .name = "qwen-xml",
    .signature = "<function=probe><parameter=key>",
    .marker = "<tool_call>",
    .values = VALUES_TAGGED,
    .between = "~",
    .open = "<tool_call>\n<function=",
    .after_name = ">\n",
    .arguments_close = "</function>",
    .close = "\n</tool_call>",
    .key_open = "<parameter=",
    .key_close = ">\n",
    .value_close = "\n</parameter>\n",
    .unmarked_open = {"<function="},
    .unmarked_after_name = {">"},
    .head = "(?:<tool_call>" SPACE ")?<function=" NAME ">",
    .tail = SPACE "(?:</function>)?" SPACE "(?:</tool_call>)?",
    .key = SPACE "<parameter=([^>\\n]{1,256}+)>\\n?",
    .value_end = "\\n?</parameter>",
};

static const call_format minicpm = {
    .name = "minicpm",
    .signature = "<functionname=\"probe\"><paramname=\"key\">",
    .marker = "<function name=\"",
    .values = VALUES_TAGGED,
    .between = "~",
    .open = "<function name=\"",
    .after_name = "\">~",
    .close = "</function>",
    .key_open = "<param name=\"",
    .key_close = "\">",
    .value_close = "</param>~",
    .head = "<function name=\"" NAME "\">",
    .tail = SPACE "(?:</function>)?",
    .key = SPACE "<param name=\"([^\"\\n]{1,256}+)\">(?:<!\\[CDATA\\[)?",
    .value_end = "(?:]]>)?</param>",
};

/* Spark, GLM */
static const call_format key_value = {
    .name = "key-value",
    .signature = "<tool_call>probe<arg_key>key",
    .marker = "<tool_call>",
    .values = VALUES_TAGGED,
    .between = "~",
    .open = "<tool_call>",
    .after_name = "~",
    .close = "</tool_call>",
    .key_open = "<arg_key>",
    .key_close = "</arg_key>~<arg_value>",
    .value_close = "</arg_value>~",
    .head = "<tool_call>" NAME "(?=[\\s<])",
    .tail = SPACE "(?:</tool_call>)?",
    .key = SPACE "<arg_key>([^<\\n]{1,256}+)</arg_key>" SPACE "<arg_value>",
    .value_end = "</arg_value>",
};

static bool holds_signature(str text, const char *signature) {
    for (size_t start = 0; start < text.len; start++) {
        const char *wanted = signature;
        for (size_t at = start; at < text.len && *wanted; at++) {
            if (text.ptr[at] == *wanted)
                wanted++;
            else if (wanted == signature || !isspace((unsigned char)text.ptr[at]))
                break;
        }
        if (!*wanted)
            return true;
    }
    return false;
}

const call_format *call_format_find(str rendering) {
    static const call_format *const formats[] = {&hermes,  &qwen_xml, &gemma,     &call_format_lfm,
                                                 &mistral, &minicpm,  &key_value, &llama};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (holds_signature(rendering, formats[i]->signature))
            return formats[i];
    return NULL;
}

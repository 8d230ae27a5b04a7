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

#define KEY(barred) "([^" barred "\\n]{1,1024}+)"
#define OPTIONAL(text) "%" text "%"
#define NO_NAME "[^a-zA-Z0-9_]"

/* Calls as JSON objects, in any of the wrappings that models put round them, or in none. */
#define JSON_PATTERNS                                                                                        \
    .head =                                                                                                  \
        "(?:(?:<tool_call>|<tools>|<function_call>|<\\|(?:python_tag|tool_call)\\|>|```(?:json|xml)?)" SPACE \
        "){0,2}"                                                                                             \
        "(?:\\[" SPACE ")?\\{" SPACE "(?:\"type\":" SPACE "\"function\"," SPACE ")?"                         \
        "\"name\"" SPACE ":" SPACE "\"" NAME "\"" SPACE "(?:," SPACE "\"(?:arguments|parameters)\"" SPACE    \
        ":" SPACE "(?=\\{)|(?=\\}))",                                                                        \
    .tail = SPACE "\\}?" SPACE "[],;]?(?:" SPACE                                                             \
                  "(?:</tool_call>|</tools>|</function_call>|<\\|/tool_call\\|>|```(?![a-z]))){0,2}"

#define HERMES_EXAMPLE \
    "<tool_call>\n{\"name\": \"TOOL\", \"arguments\": {\"ARGUMENT\": \"VALUE\"}}\n</tool_call>"
#define HERMES_CALLS                                                                                       \
    .example = HERMES_EXAMPLE, .marker = "<tool_call>", .between = "~",                                    \
    .open = "<tool_call>~{~\"name\":~\"", .after_name = "\",~\"arguments\":~", .close = "~}~</tool_call>", \
    .unmarked_open = {"{\"name\": \"", "{\n  \"name\": \""},                                               \
    .unmarked_after_name = {"\", \"arguments\":", "\",\n  \"arguments\":"}, .unmarked_close = "~}",        \
    .mention = "space ([^{ \\t\\r\\n] | \"{\" space ([^\"' \\t\\r\\n] | \"\\\"name\\\":\" space [^\"' "    \
               "\\t\\r\\n]))",                                                                             \
    JSON_PATTERNS

const call_format call_format_generic = {.name = "generic", HERMES_CALLS};

/* Qwen2.5, Qwen3, Granite 4, SmolLM3 */
static const call_format hermes = {
    .name = "hermes", .signature = "<tool_call>{\"name\":\"probe\"", HERMES_CALLS};

static const call_format llama = {
    .name = "llama",
    .signature = "{\"name\":\"probe\",\"parameters\":{\"key\"",
    .example = "{\"name\": \"TOOL\", \"parameters\": {\"ARGUMENT\": \"VALUE\"}}",
    .between = ";~",
    .open = "{~\"name\":~\"",
    .after_name = "\",~\"parameters\":~",
    .close = "~}",
    .unmarked_open = {"{\"name\": \"", "{\"type\": \"function\", \"name\": \""},
    .unmarked_after_name = {"\", \"parameters\":", "\", \"parameters\":"},
    .unmarked_close = "~}",
    JSON_PATTERNS,
};

static const call_format mistral = {
    .name = "mistral",
    .signature = "[TOOL_CALLS]probe[ARGS]",
    .example = "[TOOL_CALLS]TOOL[ARGS]{\"ARGUMENT\": \"VALUE\"}",
    .marker = "[TOOL_CALLS]",
    .open = "[TOOL_CALLS]",
    .after_name = "[ARGS]",
    .mention = NO_NAME,
    .head = "\\[TOOL_CALLS]" SPACE NAME "\\[ARGS]" SPACE "(?=\\{)",
    .tail = SPACE,
};

static const call_format deepseek = {
    .name = "deepseek",
    .signature = "function<｜tool▁sep｜>probe```json",
    .example = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>TOOL\n```json\n"
               "{\"ARGUMENT\": \"VALUE\"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    .marker = "<｜tool▁calls▁begin｜>",
    .list_open = "<｜tool▁calls▁begin｜>",
    .between = "~",
    .list_close = "<｜tool▁calls▁end｜>",
    .open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
    .after_name = "\n```json\n",
    .close = "~```<｜tool▁call▁end｜>",
    .mention = "\"<\"? [^｜]",
    .head = "(?:<｜tool▁calls▁begin｜>" SPACE ")?<｜tool▁call▁begin｜>function<｜tool▁sep｜>" NAME
            "\\n```json" SPACE "(?=\\{)",
    .tail = SPACE "(?:```)?(?:<｜tool▁call▁end｜>)?" SPACE "(?:<｜tool▁calls▁end｜>)?",
};

static const call_format gemma = {
    .name = "gemma4",
    .signature = "<|tool_call>call:probe{",
    .example = "<|tool_call>call:TOOL{ARGUMENT:<|\"|>VALUE<|\"|>}<tool_call|>",
    .marker = "<|tool_call>",
    .values = VALUES_QUOTED,
    .quote = "<|\"|>",
    .open = "<|tool_call>call:",
    .close = "<tool_call|>",
    .mention = ".",
    .head = "<\\|tool_call>call:" NAME "(?=\\{)",
    .tail = SPACE "(?:<tool_call\\|>)?(?:<\\|tool_response>)?",
};

static const call_format lfm = {
    .name = "lfm",
    .signature = "<|tool_call_start|>[probe(",
    .example = "<|tool_call_start|>[TOOL(ARGUMENT=\"VALUE\")]<|tool_call_end|>",
    .marker = "<|tool_call_start|>",
    .values = VALUES_PYTHON,
    .list_open = "<|tool_call_start|>[",
    .between = ",~",
    .list_close = "]<|tool_call_end|>",
    .arguments_open = "(",
    .separator = ",~",
    .arguments_close = ")",
    .key_close = "=",
    .key_barred = "=,})",
    .mention = "\"[\"? " NO_NAME,
    .head = "<\\|tool_call_start\\|>" SPACE "\\[?" SPACE NAME "(?=\\()",
    .tail = SPACE "(?:," SPACE NAME "(?=\\()|]?" SPACE "(?:<\\|tool_call_end\\|>)?)",
};

/* Qwen3-Coder, Qwen3.5, LFM3. A closing tag at the start of a line counts before any tag at all, so that the
 * grammar can still ask for an argument that is missing. */
static const call_format qwen_xml = {
    .name = "qwen-xml",
    .signature = "<function=probe><parameter=key>",
    .example =
        "<tool_call>\n<function=TOOL>\n<parameter=ARGUMENT>\nVALUE\n</parameter>\n</function>\n</tool_call>",
    .marker = "<tool_call>",
    .values = VALUES_TAGGED,
    .between = "~",
    .open = "<tool_call>~<function=",
    .after_name = ">~",
    .close = OPTIONAL("</function>~") "</tool_call>",
    .key_open = "<parameter=",
    .key_close = ">" OPTIONAL("\n"),
    .value_close = OPTIONAL("\n") "</parameter>~",
    .key_barred = ">",
    .mention = "space ([^<{ \\t\\r\\n] | \"<\" [^f])",
    .value_unclosed = "\n",
    .text_ends = {"\n</parameter>~<", "</parameter>~<parameter=", "</parameter>~</function>",
                  "</parameter>~</tool_call>", "\n</function>~</tool_call>~<tool_call>",
                  "\n</tool_call>~<tool_call>"},
    .unmarked_open = {"<function="},
    .unmarked_after_name = {">"},
    .unmarked_close = "</function>",
    .head = "(?:<tool_call>" SPACE ")?<function=" NAME ">",
    .tail = SPACE "(?:</function>)?" SPACE "(?:</tool_call>)?",
    .key = SPACE "<parameter=" KEY(">") ">\\n?",
    .value_end =
        "\\n</parameter>(?=" SPACE "<)|</parameter>(?=" SPACE "(?:<parameter=|</function>|</tool_call>))"
        "|\\n(?=<parameter=" KEY(">") ">|(?:</function>(?:" SPACE "</tool_call>)?|</tool_call>)" SPACE
                                      "(?:<tool_call>|$))",
};

static const call_format minicpm = {
    .name = "minicpm",
    .signature = "<functionname=\"probe\"><paramname=\"key\">",
    .example = "<function name=\"TOOL\"><param name=\"ARGUMENT\">VALUE</param></function>",
    .marker = "<function name=\"",
    .values = VALUES_TAGGED,
    .between = "~",
    .open = "<function name=\"",
    .after_name = "\">~",
    .close = "</function>",
    .key_open = "<param name=\"",
    .key_close = "\">",
    .value_close = "</param>~",
    .key_barred = "\"",
    .mention = NO_NAME,
    .value_unclosed = OPTIONAL("\n"),
    .text_ends = {"</param>~<param name=\"", "</param>~</function>", "</function>~<function name=\"",
                  "^<![CDATA["},
    .takes_cdata = true,
    .head = "<function name=\"" NAME "\">",
    .tail = SPACE "(?:</function>)?",
    .key = SPACE "<param name=\"" KEY("\"") "\">(?:<!\\[CDATA\\[)?",
    .value_end = "</param>(?=" SPACE "(?:<param name=\"|</function>))"
                 "|\\n?(?=<param name=\"" KEY("\"") "\">|</function>" SPACE "(?:<function name=\"|$))",
};

/* Spark, GLM */
static const call_format key_value = {
    .name = "key-value",
    .signature = "<tool_call>probe<arg_key>key",
    .example = "<tool_call>TOOL<arg_key>ARGUMENT</arg_key><arg_value>VALUE</arg_value></tool_call>",
    .marker = "<tool_call>",
    .values = VALUES_TAGGED,
    .between = "~",
    .open = "<tool_call>",
    .after_name = "~",
    .close = "</tool_call>",
    .key_open = "<arg_key>",
    .key_close = "</arg_key>~<arg_value>",
    .value_close = "</arg_value>~",
    .key_barred = "<",
    .mention = NO_NAME,
    .value_unclosed = OPTIONAL("\n"),
    .text_ends = {"</arg_value>~<arg_key>", "</arg_value>~</tool_call>", "</tool_call>~<tool_call>"},
    .head = "<tool_call>" NAME "(?=[\\s<])",
    .tail = SPACE "(?:</tool_call>)?",
    .key = SPACE "<arg_key>" KEY("<") "</arg_key>" SPACE "<arg_value>",
    .value_end = "</arg_value>(?=" SPACE "(?:<arg_key>|</tool_call>))"
                 "|\\n?(?=<arg_key>" KEY("<") "</arg_key>|</tool_call>" SPACE "(?:<tool_call>|$))",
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
    static const call_format *const formats[] = {&hermes,  &qwen_xml, &gemma,     &lfm,  &deepseek,
                                                 &mistral, &minicpm,  &key_value, &llama};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (holds_signature(rendering, formats[i]->signature))
            return formats[i];
    return NULL;
}

const call_format *call_format_explained(str rendering) {
    return holds_signature(rendering, "<tool_call>{\"name\":") ? &hermes
           : holds_signature(rendering, "Listoftools:")        ? &lfm
                                                               : NULL;
}

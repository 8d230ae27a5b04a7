/* JSON schema to GBNF: objects and arrays. */
#include "base/utf8.h"
#include "base/util.h"
#include "text/grammar/schema.h"

#include <stdlib.h>

/* An undeclared key may share this many bytes with a declared one. */
enum { MAX_SHARED_PREFIX = 64 };

static schema_set inner_set(const schema_set *outer) {
    return (schema_set){.free_depth = outer->free_depth + 1};
}

/* The rule for the value of `key`, or for that of any undeclared key if it is NULL. */
static size_t property_rule(schema_writer *w, const schema_set *set, const char *key) {
    schema_set value = inner_set(set);
    for (int i = 0; i < set->count; i++) {
        json_t *declared = key ? json_object_get(json_object_get(set->parts[i], "properties"), key) : NULL;
        if (declared)
            schema_set_add(w, &value, declared);
        else if (!json_object_get(set->parts[i], "patternProperties"))
            schema_set_add(w, &value, json_object_get(set->parts[i], "additionalProperties"));
    }
    return schema_rule(w, &value);
}

/* An object from each key, in the order declared, to whether it is required. NULL if memory ran out. */
static json_t *declared_keys(schema_writer *w, const schema_set *set) {
    json_t *keys = json_object(), *value;
    const char *key;
    size_t index;
    int failed = !keys;
    for (int i = 0; i < set->count; i++) {
        json_t *properties = json_object_get(set->parts[i], "properties");
        json_object_foreach(properties, key, value) {
            failed |= json_object_set(keys, key, json_false());
        }
    }
    for (int i = 0; i < set->count; i++) {
        const json_t *required = json_object_get(set->parts[i], "required");
        w->steps += json_array_size(required);
        json_array_foreach(required, index, value) {
            failed |= json_is_string(value) && json_object_set(keys, json_string_value(value), json_true());
        }
    }
    if (failed)
        json_decref(keys);
    return failed ? NULL : keys;
}

/* Where a schema lists properties and is silent about others, a model is better off without them. */
static bool wants_other_keys(const schema_set *set) {
    bool lists = false, invites = false;
    for (int i = 0; i < set->count; i++) {
        const json_t *others = json_object_get(set->parts[i], "additionalProperties");
        const bool by_pattern = json_object_get(set->parts[i], "patternProperties");
        if (json_is_false(others) && !by_pattern)
            return false;
        lists |= json_object_get(set->parts[i], "properties") != NULL;
        invites |= others || by_pattern;
    }
    return invites || !lists;
}

/* What an undeclared key cannot hold. It has no escapes, which would be a second way to spell a declared one.
 */
static const char *barred_in_keys(const schema_writer *w) {
    return w->options.quote ? "\"\\\\\\x00-\\x20:,<>{}\\[\\]" : "\"\\\\\\x00-\\x1F";
}

static size_t next_character(const char *key, uint32_t *code) {
    return utf8_next(key, strnlen(key, UTF8_MAX_BYTES), code);
}

/* The rest of a key that is none of `keys`, which are sorted and share their first `shared` bytes. */
static void emit_other_key(schema_writer *w, const char **keys, size_t count, size_t shared) {
    const bool ends_here = count && !keys[0][shared];
    uint32_t code;
    schema_emit(w, "([^%s", barred_in_keys(w));
    for (size_t i = ends_here; i < count; i++) {
        const size_t size = next_character(keys[i] + shared, &code);
        if (i == 0 || strncmp(keys[i - 1] + shared, keys[i] + shared, size) != 0)
            schema_emit(w, "\\U%08X", code);
    }
    schema_emit(w, "] [^%s]*", barred_in_keys(w));
    for (size_t i = ends_here, end = i; i < count && shared < MAX_SHARED_PREFIX && schema_ok(w); i = end) {
        const size_t size = next_character(keys[i] + shared, &code);
        while (end < count && strncmp(keys[i] + shared, keys[end] + shared, size) == 0)
            end++;
        if (code >= ' ' && code != '"' && code != '\\') {
            schema_emit(w, " | \"\\U%08X\" ", code);
            emit_other_key(w, keys + i, end - i, shared + size);
        }
    }
    schema_emit(w, ")%s", ends_here || shared == 0 ? "" : "?");
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void emit_other_member(schema_writer *w, const schema_set *set, json_t *keys) {
    const char **sorted = (const char **)calloc(json_object_size(keys) + 1, sizeof *sorted);
    if (!sorted) {
        schema_fail_memory(w);
        return;
    }
    size_t count = 0;
    for (void *at = json_object_iter(keys); at; at = json_object_iter_next(keys, at))
        sorted[count++] = json_object_iter_key(at);
    qsort((void *)sorted, count, sizeof *sorted, by_text);
    const char *quote = w->options.quote ? "" : "\"\\\"\"";
    schema_emit(w, "%s ", quote);
    if (count || w->options.quote)
        emit_other_key(w, sorted, count, 0);
    else
        schema_emit(w, "@char*");
    schema_emit(w, " %s \":\" ~ @%zu", quote, property_rule(w, set, NULL));
    free((void *)sorted);
}

/* Members come in the order declared. "from-N" is a list that begins with member N or a later one, and
 * "after-N" what may follow once the members before N are past; so the rules grow linearly. */
void schema_emit_object(schema_writer *w, const schema_set *set, size_t rule) {
    json_t *keys = declared_keys(w, set), *required;
    if (!keys) {
        schema_fail_memory(w);
        return;
    }
    const char *key;
    bool may_be_empty = true;
    json_object_foreach(keys, key, required) {
        may_be_empty &= json_is_false(required);
    }
    schema_emit(w, "\"{\" ~ (@%zu-from-0 ~)%s \"}\"", rule, may_be_empty ? "?" : "");
    size_t n = 0;
    json_object_foreach(keys, key, required) {
        if (!schema_ok(w))
            break;
        schema_emit(w, "\n@%zu-member-%zu ::= ", rule, n);
        schema_emit_key(w, key);
        schema_emit(w, " \":\" ~ @%zu", property_rule(w, set, key));
        schema_emit(w, "\n@%zu-after-%zu ::= (\",\" ~ @%zu-member-%zu)%s @%zu-after-%zu", rule, n, rule, n,
                    json_is_true(required) ? "" : "?", rule, n + 1);
        schema_emit(w, "\n@%zu-from-%zu ::= @%zu-member-%zu @%zu-after-%zu", rule, n, rule, n, rule, n + 1);
        if (json_is_false(required))
            schema_emit(w, " | @%zu-from-%zu", rule, n + 1);
        n++;
    }
    schema_emit(w, "\n@%zu-other ::= ", rule);
    if (wants_other_keys(set))
        emit_other_member(w, set, keys);
    else
        schema_emit(w, "[]");
    schema_emit(w, "\n@%zu-after-%zu ::= (\",\" ~ @%zu-other)*", rule, n, rule);
    schema_emit(w, "\n@%zu-from-%zu ::= @%zu-other @%zu-after-%zu", rule, n, rule, rule, n);
    json_decref(keys);
}

/* Older drafts write a tuple as `items` and `additionalItems`. */
static json_t *tuple_of(const json_t *schema, json_t **rest) {
    json_t *items = json_object_get(schema, "items");
    *rest = json_is_array(items) ? json_object_get(schema, "additionalItems") : items;
    return json_is_array(items) ? items : json_object_get(schema, "prefixItems");
}

static size_t item_rule(schema_writer *w, const schema_set *set, size_t index) {
    schema_set item = inner_set(set);
    for (int i = 0; i < set->count; i++) {
        json_t *rest, *own = json_array_get(tuple_of(set->parts[i], &rest), index);
        schema_set_add(w, &item, own ? own : rest);
    }
    return schema_rule(w, &item);
}

/* "items-N" is the list from item N on. The first item and those of a tuple each have a rule. */
void schema_emit_array(schema_writer *w, const schema_set *set, size_t rule) {
    const schema_counts counts = schema_read_counts(set, "minItems", "maxItems");
    long singles = 1;
    for (int i = 0; i < set->count; i++) {
        json_t *rest;
        singles = MAX(singles, (long)json_array_size(tuple_of(set->parts[i], &rest)));
    }
    if (counts.max == 0) {
        schema_emit(w, "%s", counts.min ? "[]" : "\"[\" ~ \"]\"");
        return;
    }
    if (counts.max > 0)
        singles = MIN(singles, counts.max);
    schema_emit(w, "\"[\" ~ (@%zu-items-0 ~)%s \"]\"", rule, counts.min ? "" : "?");
    for (long i = 0; i < singles && schema_ok(w); i++) {
        schema_emit(w, "\n@%zu-items-%ld ::= @%zu", rule, i, item_rule(w, set, (size_t)i));
        if (i + 1 < singles)
            schema_emit(w, " (\",\" ~ @%zu-items-%ld)%s", rule, i + 1, i + 1 < counts.min ? "" : "?");
    }
    schema_emit(w, " (\",\" ~ @%zu)", item_rule(w, set, (size_t)singles));
    schema_emit_counts(
        w, (schema_counts){MAX(counts.min - singles, 0), counts.max < 0 ? -1 : counts.max - singles});
}

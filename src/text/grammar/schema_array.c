/* JSON schema to GBNF: arrays. */
#include "base/util.h"
#include "text/grammar/schema.h"

static size_t item_rule(schema_writer *w, const schema_set *set, size_t index) {
    schema_set item = schema_inner_set(set);
    bool evaluated = false;
    for (int i = 0; i < set->count; i++) {
        json_t *rest, *own = json_array_get(schema_tuple(set->parts[i], &rest), index);
        schema_set_add(w, &item, own ? own : rest);
        evaluated |= own || rest || json_member(set->parts[i], "contains");
    }
    for (int i = 0; i < set->count && !evaluated; i++)
        schema_set_add(w, &item, json_member(set->parts[i], "unevaluatedItems"));
    return schema_rule(w, &item);
}

/* "items-N" is the list from item N on. The first item and those of a tuple each have a rule. */
void schema_emit_array(schema_writer *w, const schema_set *set, size_t rule) {
    const schema_counts counts = schema_read_counts(set, "minItems", "maxItems");
    long singles = 1;
    for (int i = 0; i < set->count; i++) {
        json_t *rest;
        singles = MAX(singles, (long)json_array_size(schema_tuple(set->parts[i], &rest)));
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

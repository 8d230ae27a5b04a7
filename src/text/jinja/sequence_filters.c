/* Filters for lists and dicts. */
#include "text/jinja/builtins.h"

#include "base/util.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

static jlist input_items(const jcall *c) {
    return jvalue_items(c->j, c->self);
}

/* The part of `text` from `*at` up to a one-byte separator. After the last part, `*at` is past the end. */
static const jtext *next_part(jinja *j, const jtext *text, const char *separator, size_t *at) {
    const size_t start = *at, found = jtext_find(j, text, str_of(separator), start, text->len);
    const size_t end = MIN(found, text->len);
    *at = end + 1;
    return jtext_part(j, text, start, end);
}

/* Follows a path such as "function.name" or "0". None is the item itself. */
static jvalue follow(jinja *j, jvalue item, jvalue path, jvalue fallback) {
    if (path.type != J_STRING)
        return path.type == J_NONE ? item : joperator_item(j, item, path);
    for (size_t at = 0; at <= path.text->len;) {
        const jtext *part = next_part(j, path.text, ".", &at);
        const bool numeric = part->len < 10 && jtext_is(j, part, JCLASS_DIGIT);
        int64_t index = 0;
        for (size_t i = 0; numeric && i < part->len; i++)
            index = index * 10 + (part->ptr[i] - '0');
        item = joperator_item(j, item, numeric ? JINT(index) : JSTRING(part));
        if (item.type == J_UNDEFINED && fallback.type != J_NONE)
            item = fallback;
    }
    return item;
}

static jvalue folded(jinja *j, jvalue key, bool case_sensitive) {
    return key.type == J_STRING && !case_sensitive ? JSTRING(jtext_recase(j, key.text, JCASE_LOWER)) : key;
}

static jlist keys_of(jinja *j, jlist items, jvalue path, jvalue fallback, bool case_sensitive) {
    jlist keys = {0};
    for (size_t i = 0; i < items.count; i++)
        jlist_push(j, &keys, folded(j, follow(j, jlist_at(&items, i), path, fallback), case_sensitive));
    return keys;
}

/* The input's items, or their attribute if the argument at `index` names one. */
static jlist input_attributes(const jcall *c, size_t index, bool case_sensitive) {
    return keys_of(c->j, input_items(c), jcall_get(c, index, "attribute", JNONE), JNONE, case_sensitive);
}

static jvalue filter_length(const jcall *c) {
    return JINT(jvalue_length(c->j, c->self));
}

static jvalue filter_list(const jcall *c) {
    return jlist_wrap(c->j, J_LIST, input_items(c));
}

static jvalue filter_end(const jcall *c) {
    return joperator_item(c->j, c->self.type == J_STRING ? c->self : filter_list(c),
                          JINT(c->builtin->variant));
}

static jvalue filter_reverse(const jcall *c) {
    if (c->self.type == J_STRING)
        return joperator_slice(c->j, c->self, JNONE, JNONE, JINT(-1));
    const jtype type = c->self.type == J_GENERATOR ? J_LIST : J_GENERATOR;
    return jlist_wrap(c->j, type, jlist_reversed(c->j, input_items(c)));
}

static jvalue filter_join(const jcall *c) {
    const jtext *separator = jvalue_str(c->j, jcall_get(c, 0, "d", JUNDEFINED));
    return JSTRING(jstring_join(c->j, separator, input_attributes(c, 1, true)));
}

static jlist input_pairs(const jcall *c) {
    if (c->self.type != J_DICT)
        jvalue_reject(c->j, c->self, "a dict");
    return jdict_pairs(c->j, c->self.dict);
}

static jvalue filter_items(const jcall *c) {
    return jlist_wrap(c->j, J_GENERATOR, c->self.type == J_UNDEFINED ? (jlist){0} : input_pairs(c));
}

static jvalue filter_dictsort(const jcall *c) {
    const jlist pairs = input_pairs(c);
    const jvalue side = JINT(jvalue_is_text(jcall_get(c, 1, "by", JNONE), "value"));
    const jlist keys = keys_of(c->j, pairs, side, JNONE, jcall_flag(c, 0, "case_sensitive"));
    return jlist_wrap(c->j, J_LIST, jlist_sorted(c->j, pairs, keys, jcall_flag(c, 2, "reverse")));
}

/* The attribute may be several, separated by commas. */
static jvalue filter_sort(const jcall *c) {
    jinja *j = c->j;
    const jlist items = input_items(c);
    const jvalue attribute = jcall_get(c, 2, "attribute", JNONE);
    jlist paths = {0}, keys = {0};
    for (size_t at = 0; attribute.type == J_STRING && at <= attribute.text->len;)
        jlist_push(j, &paths, JSTRING(next_part(j, attribute.text, ",", &at)));
    if (!paths.count)
        jlist_push(j, &paths, attribute);
    for (size_t i = 0; i < items.count; i++) {
        const jvalue key = jlist_new(j, J_LIST);
        for (size_t p = 0; p < paths.count; p++) {
            const jvalue part = follow(j, jlist_at(&items, i), jlist_at(&paths, p), JNONE);
            jlist_push(j, key.list, folded(j, part, jcall_flag(c, 1, "case_sensitive")));
        }
        jlist_push(j, &keys, key);
    }
    return jlist_wrap(j, J_LIST, jlist_sorted(j, items, keys, jcall_flag(c, 0, "reverse")));
}

static jvalue filter_unique(const jcall *c) {
    const jlist items = input_items(c), keys = input_attributes(c, 1, jcall_flag(c, 0, "case_sensitive"));
    const jvalue kept = jlist_new(c->j, J_GENERATOR);
    jdict seen = {0};
    for (size_t i = 0; i < items.count; i++) {
        jdict_set(c->j, &seen, jlist_at(&keys, i), JNONE);
        if (seen.count > kept.list->count)
            jlist_push(c->j, kept.list, jlist_at(&items, i));
    }
    return kept;
}

static jvalue filter_extreme(const jcall *c) {
    const jlist items = input_items(c), keys = input_attributes(c, 1, jcall_flag(c, 0, "case_sensitive"));
    size_t best = 0;
    for (size_t i = 1; i < items.count; i++)
        if (joperator_apply(c->j, (joperator)c->builtin->variant, jlist_at(&keys, i), jlist_at(&keys, best))
                .integer)
            best = i;
    return items.count ? jlist_at(&items, best) : JUNDEFINED;
}

static jvalue filter_sum(const jcall *c) {
    const jlist terms = input_attributes(c, 0, true);
    jvalue sum = jcall_get(c, 1, "start", JINT(0));
    for (size_t i = 0; i < terms.count; i++)
        sum = joperator_apply(c->j, JOP_ADD, sum, jlist_at(&terms, i));
    return sum;
}

/* Applies the filter or test that the argument at `index` names, with the arguments after it. */
static jvalue apply_named(const jcall *c, size_t index, const jbuiltin *(*find)(str), jvalue input) {
    const jtext *name = jvalue_text(c->j, jcall_need(c, index, "the name of a filter or test"));
    const jbuiltin *builtin = find(jtext_view(name));
    if (!builtin || index >= c->positional.count)
        JINJA_FAIL(c->j, "no filter or test is named '%.*s'", STR_ARG(*name));
    const jlist rest = {.items = c->positional.items + index + 1, .count = c->positional.count - index - 1};
    jcall call = {.j = c->j, .self = input, .positional = rest, .named = c->named};
    return jbuiltin_call(builtin, &call);
}

static jvalue filter_map(const jcall *c) {
    const jlist items = jvalue_truth(c->self) ? input_items(c) : (jlist){0};
    const jvalue mapped = jlist_new(c->j, J_GENERATOR);
    for (size_t i = 0; i < items.count; i++) {
        const jvalue item = jlist_at(&items, i);
        jlist_push(c->j, mapped.list,
                   c->positional.count ? apply_named(c, 0, jbuiltin_filter, item)
                                       : follow(c->j, item, jcall_need(c, 0, "attribute"),
                                                jcall_get(c, 1, "default", JNONE)));
    }
    return mapped;
}

enum { SELECT_KEEPS = 1, SELECT_BY_ATTRIBUTE = 2 };

static jvalue filter_select(const jcall *c) {
    const size_t test_index = c->builtin->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    const jlist items = jvalue_truth(c->self) ? input_items(c) : (jlist){0};
    const jvalue kept = jlist_new(c->j, J_GENERATOR);
    for (size_t i = 0; i < items.count; i++) {
        const jvalue item = jlist_at(&items, i);
        jvalue verdict = follow(c->j, item, test_index ? jcall_need(c, 0, "attribute") : JNONE, JNONE);
        jinja_spend(c->j, 1);
        if (c->positional.count > test_index)
            verdict = apply_named(c, test_index, jbuiltin_test, verdict);
        if (jvalue_truth(verdict) == (c->builtin->variant & SELECT_KEEPS))
            jlist_push(c->j, kept.list, item);
    }
    return kept;
}

/* Each group can be unpacked as a pair; Jinja also names its halves, which this does not. */
static jvalue filter_groupby(const jcall *c) {
    jinja *j = c->j;
    const jvalue path = jcall_need(c, 0, "attribute"), fallback = jcall_get(c, 1, "default", JNONE);
    const jlist unsorted = input_items(c);
    const jlist unsorted_keys = keys_of(j, unsorted, path, fallback, jcall_flag(c, 2, "case_sensitive"));
    const jlist items = jlist_sorted(j, unsorted, unsorted_keys, false);
    const jlist keys = jlist_sorted(j, unsorted_keys, unsorted_keys, false);
    const jvalue groups = jlist_new(j, J_LIST);
    jvalue members = JNONE;
    for (size_t i = 0; i < items.count; i++) {
        if (i == 0 || !jvalue_equal(j, jlist_at(&keys, i), jlist_at(&keys, i - 1))) {
            members = jlist_new(j, J_LIST);
            jlist_push(j, groups.list,
                       jlist_pair(j, follow(j, jlist_at(&items, i), path, fallback), members));
        }
        jlist_push(j, members.list, jlist_at(&items, i));
    }
    return groups;
}

/* `batch` is given the size of each row, and `slice` their number. */
static jvalue filter_rows(const jcall *c) {
    const bool sized = c->builtin->variant;
    const jvalue all = filter_list(c), fill = jcall_get(c, 1, "fill_with", JNONE);
    const int64_t given = jvalue_integer(c->j, jcall_need(c, 0, sized ? "linecount" : "slices"));
    const int64_t total = (int64_t)all.list->count;
    if (given <= 0 || given > INT32_MAX)
        JINJA_FAIL(c->j, "'%s' needs a positive count", c->builtin->name);
    const jvalue rows = jlist_new(c->j, J_GENERATOR);
    for (int64_t i = 0, start = 0; i < (sized ? DIV_UP(total, given) : given); i++) {
        const int64_t end = start + (sized ? given : total / given + (i < total % given));
        const jvalue row = joperator_slice(c->j, all, JINT(start), JINT(end), JNONE);
        while (fill.type != J_NONE && (int64_t)row.list->count < (sized ? given : total / given + 1))
            jlist_push(c->j, row.list, fill);
        jlist_push(c->j, rows.list, row);
        start = end;
    }
    return rows;
}

const jbuiltin jsequence_filters[] = {
    {"length", filter_length, 0},
    {"count", filter_length, 0},
    {"list", filter_list, 0},
    {"first", filter_end, 0},
    {"last", filter_end, -1},
    {"reverse", filter_reverse, 0},
    {"join", filter_join, 0},
    {"items", filter_items, 0},
    {"dictsort", filter_dictsort, 0},
    {"sort", filter_sort, 0},
    {"unique", filter_unique, 0},
    {"min", filter_extreme, JOP_LESS},
    {"max", filter_extreme, JOP_GREATER},
    {"sum", filter_sum, 0},
    {"map", filter_map, 0},
    {"select", filter_select, SELECT_KEEPS},
    {"reject", filter_select, 0},
    {"selectattr", filter_select, SELECT_KEEPS | SELECT_BY_ATTRIBUTE},
    {"rejectattr", filter_select, SELECT_BY_ATTRIBUTE},
    {"groupby", filter_groupby, 0},
    {"batch", filter_rows, true},
    {"slice", filter_rows, false},
    {0},
};

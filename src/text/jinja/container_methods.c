/* The methods of Python's list and dict. Hugging Face forbids those that change their owner, but templates
 * written for other engines use them. */
#include "text/jinja/builtins.h"

#include "base/util.h"

static jvalue list_append(const jcall *c) {
    jlist_push(c->j, c->self.list, jcall_need(c, 0, "object"));
    return JNONE;
}

static jvalue list_extend(const jcall *c) {
    jlist_extend(c->j, c->self.list, jvalue_items(c->j, jcall_need(c, 0, "iterable")));
    return JNONE;
}

/* Drops `dropped` items at `at`, and puts `item` there unless it is NULL. */
static void splice(jinja *j, jlist *list, size_t at, size_t dropped, const jvalue *item) {
    const jlist old = *list;
    if (at == 0 && dropped && old.items) {
        list->items += dropped;
        list->count -= dropped;
        return;
    }
    list->count = at;
    if (item)
        jlist_push(j, list, *item);
    for (size_t i = at + dropped; i < old.count; i++)
        jlist_push(j, list, jlist_at(&old, i));
}

static int64_t position(const jcall *c, int64_t index) {
    return index < 0 ? index + (int64_t)c->self.list->count : index;
}

static jvalue list_insert(const jcall *c) {
    const int64_t at = position(c, jvalue_integer(c->j, jcall_need(c, 0, "index")));
    const jvalue item = jcall_need(c, 1, "object");
    splice(c->j, c->self.list, MIN((size_t)MAX(at, 0), c->self.list->count), 0, &item);
    return JNONE;
}

static jvalue list_pop(const jcall *c) {
    const int64_t at = position(c, jcall_integer(c, 0, "index", -1));
    if (at < 0 || at >= (int64_t)c->self.list->count)
        JINJA_FAIL(c->j, "the list has no such item to pop");
    const jvalue item = jlist_at(c->self.list, (size_t)at);
    splice(c->j, c->self.list, (size_t)at, 1, NULL);
    return item;
}

static jvalue list_index(const jcall *c) {
    const jvalue wanted = jcall_need(c, 0, "value");
    for (size_t i = 0; i < c->self.list->count; i++)
        if (jvalue_equal(c->j, jlist_at(c->self.list, i), wanted))
            return JINT(i);
    JINJA_FAIL(c->j, "the list does not hold that value");
}

static jvalue list_remove(const jcall *c) {
    splice(c->j, c->self.list, (size_t)list_index(c).integer, 1, NULL);
    return JNONE;
}

static jvalue list_count(const jcall *c) {
    const jvalue wanted = jcall_need(c, 0, "value");
    int64_t count = 0;
    for (size_t i = 0; i < c->self.list->count; i++)
        count += jvalue_equal(c->j, jlist_at(c->self.list, i), wanted);
    return JINT(count);
}

static jvalue list_reverse(const jcall *c) {
    *c->self.list = jlist_reversed(c->j, *c->self.list);
    return JNONE;
}

static jvalue list_sort(const jcall *c) {
    *c->self.list = jlist_sorted(c->j, *c->self.list, *c->self.list, jcall_flag(c, 0, "reverse"));
    return JNONE;
}

static jvalue container_copy(const jcall *c) {
    return c->self.type == J_DICT ? jdict_copy(c->j, c->self.dict) : jlist_wrap(c->j, J_LIST, *c->self.list);
}

const jbuiltin jlist_methods[] = {
    {"append", list_append, 0},
    {"extend", list_extend, 0},
    {"insert", list_insert, 0},
    {"pop", list_pop, 0},
    {"index", list_index, 0},
    {"remove", list_remove, 0},
    {"count", list_count, 0},
    {"sort", list_sort, 0},
    {"copy", container_copy, 0},
    {"reverse", list_reverse, 0},
    {0},
};

static jvalue dict_get(const jcall *c) {
    const jentry *entry = jdict_find(c->j, c->self.dict, jcall_need(c, 0, "key"));
    return entry ? entry->value : jcall_get(c, 1, "default", JNONE);
}

static jvalue dict_items(const jcall *c) {
    return jlist_wrap(c->j, J_VIEW, jdict_pairs(c->j, c->self.dict));
}

static jvalue dict_keys(const jcall *c) {
    return jlist_wrap(c->j, J_VIEW, jvalue_items(c->j, c->self));
}

static jvalue dict_values(const jcall *c) {
    const jvalue values = jlist_new(c->j, J_VIEW);
    for (size_t i = 0; i < c->self.dict->count; i++)
        jlist_push(c->j, values.list, c->self.dict->entries[i].value);
    return values;
}

static jvalue dict_update(const jcall *c) {
    jdict_update(c->j, c->self.dict, jcall_get(c, 0, "", JUNDEFINED));
    jdict_update(c->j, c->self.dict, jdict_copy(c->j, &c->named));
    return JNONE;
}

static jvalue dict_setdefault(const jcall *c) {
    const jvalue value = dict_get(c);
    jdict_set(c->j, c->self.dict, jcall_need(c, 0, "key"), value);
    return value;
}

static jvalue dict_pop(const jcall *c) {
    const jentry *entry = jdict_find(c->j, c->self.dict, jcall_need(c, 0, "key"));
    if (!entry)
        return jcall_need(c, 1, "default");
    const jvalue value = entry->value;
    jdict_remove(c->j, c->self.dict, entry);
    return value;
}

const jbuiltin jdict_methods[] = {
    {"get", dict_get, 0},        {"items", dict_items, 0},           {"keys", dict_keys, 0},
    {"values", dict_values, 0},  {"update", dict_update, 0},         {"pop", dict_pop, 0},
    {"copy", container_copy, 0}, {"setdefault", dict_setdefault, 0}, {0},
};

/* Lists and dicts. */
#include "text/jinja/value.h"

#include "base/hash.h"
#include "base/util.h"

struct jstore {
    size_t used, capacity;
    jvalue items[];
};

jvalue jlist_wrap(jinja *j, jtype type, jlist items) {
    jlist *list = JINJA_NEW(j, jlist);
    *list = items;
    return (jvalue){.type = type, .list = list};
}

jvalue jlist_new(jinja *j, jtype type) {
    return jlist_wrap(j, type, (jlist){0});
}

jvalue jlist_pair(jinja *j, jvalue first, jvalue second) {
    const jvalue pair = jlist_new(j, J_TUPLE);
    jlist_push(j, pair.list, first);
    jlist_push(j, pair.list, second);
    return pair;
}

void jlist_push(jinja *j, jlist *list, jvalue item) {
    struct jstore *store = list->store;
    jinja_spend(j, 1);
    if (!store || store->used == store->capacity || list->items + list->count != store->items + store->used) {
        const size_t capacity = MAX(2 * list->count, 2);
        store = jinja_alloc(j, capacity + DIV_UP(sizeof *store, sizeof(jvalue)), sizeof(jvalue));
        store->capacity = capacity;
        for (; store->used < list->count; store->used++)
            store->items[store->used] = jlist_at(list, store->used);
        list->items = store->items;
        list->store = store;
    }
    store->items[store->used++] = item;
    list->count++;
}

void jlist_extend(jinja *j, jlist *list, jlist more) {
    for (size_t i = 0; i < more.count; i++)
        jlist_push(j, list, jlist_at(&more, i));
}

jlist jlist_reversed(jinja *j, jlist items) {
    jlist reversed = {0};
    for (size_t i = items.count; i-- > 0;)
        jlist_push(j, &reversed, jlist_at(&items, i));
    return reversed;
}

/* A merge sort, because it is stable and because a comparison may jump out, which qsort does not allow. */
jlist jlist_sorted(jinja *j, jlist items, jlist keys, bool reverse) {
    const size_t n = items.count;
    size_t *order = jinja_alloc(j, n, sizeof *order), *merged = jinja_alloc(j, n, sizeof *merged);
    for (size_t i = 0; i < n; i++)
        order[i] = i;
    for (size_t run = 1; run < n; run *= 2) {
        for (size_t start = 0; start < n; start += 2 * run) {
            const size_t middle = MIN(start + run, n), end = MIN(middle + run, n);
            for (size_t a = start, b = middle, out = start; out < end; out++) {
                bool take_b = a == middle;
                if (!take_b && b < end) {
                    const int sign = jvalue_compare(j, jlist_at(&keys, order[b]), jlist_at(&keys, order[a]));
                    take_b = reverse ? sign > 0 : sign < 0;
                }
                merged[out] = order[take_b ? b++ : a++];
            }
        }
        memcpy(order, merged, n * sizeof *order);
    }
    jlist sorted = {0};
    for (size_t i = 0; i < n; i++)
        jlist_push(j, &sorted, jlist_at(&items, order[i]));
    return sorted;
}

enum { LARGEST_UNINDEXED = 16 };

jvalue jdict_new(jinja *j, jtype type) {
    return (jvalue){.type = type, .dict = JINJA_NEW(j, jdict)};
}

/* Keys that are equal, such as 1, 1.0 and true, must hash alike. */
static uint32_t key_hash(jinja *j, jvalue key) {
    const double number = jvalue_is_number(key) ? jvalue_real(j, key) + 0.0 : 0;
    const str bytes =
        key.type == J_STRING ? jtext_view(key.text) : (str){(const char *)&number, sizeof number};
    const uint64_t hash = hash_bytes(HASH_START, bytes.ptr, bytes.len);
    jinja_spend_bytes(j, bytes.len);
    return (uint32_t)(hash ^ hash >> 32);
}

/* The slot that holds `key`, or the empty one where it belongs. */
static uint32_t *find_slot(jinja *j, const jdict *dict, jvalue key) {
    const size_t mask = 2 * dict->capacity - 1;
    size_t at = key_hash(j, key) & mask;
    while (dict->slots[at] && !jvalue_equal(j, dict->entries[dict->slots[at] - 1].key, key))
        at = (at + 1) & mask;
    return &dict->slots[at];
}

static void index_entries(jinja *j, jdict *dict) {
    if (dict->capacity <= LARGEST_UNINDEXED)
        return;
    dict->slots = jinja_alloc(j, 2 * dict->capacity, sizeof *dict->slots);
    for (size_t i = 0; i < dict->count; i++)
        *find_slot(j, dict, dict->entries[i].key) = (uint32_t)i + 1;
}

jentry *jdict_find(jinja *j, const jdict *dict, jvalue key) {
    if (key.type == J_LIST || key.type == J_DICT)
        jvalue_reject(j, key, "a key");
    if (dict->slots) {
        const uint32_t slot = *find_slot(j, dict, key);
        return slot ? &dict->entries[slot - 1] : NULL;
    }
    for (jentry *entry = dict->entries; dict->count && entry < dict->entries + dict->count; entry++) {
        if (key.type == J_STRING && (entry->key.type != J_STRING || entry->key.text->len != key.text->len))
            continue;
        if (jvalue_equal(j, entry->key, key))
            return entry;
    }
    return NULL;
}

void jdict_set(jinja *j, jdict *dict, jvalue key, jvalue value) {
    jentry *entry = jdict_find(j, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }
    if (dict->count == dict->capacity) {
        dict->capacity = MAX(2 * dict->capacity, 4);
        jentry *entries = jinja_alloc(j, dict->capacity, sizeof *entries);
        dict->entries = dict->count ? memcpy(entries, dict->entries, dict->count * sizeof *entries) : entries;
        index_entries(j, dict);
    }
    if (dict->slots)
        *find_slot(j, dict, key) = (uint32_t)dict->count + 1;
    dict->entries[dict->count++] = (jentry){key, value};
}

void jdict_remove(jinja *j, jdict *dict, const jentry *entry) {
    const size_t at = (size_t)(entry - dict->entries);
    memmove(dict->entries + at, entry + 1, (--dict->count - at) * sizeof *entry);
    index_entries(j, dict);
}

void jdict_update(jinja *j, jdict *dict, jvalue source) {
    if (source.type == J_DICT) {
        for (size_t i = 0; i < source.dict->count; i++)
            jdict_set(j, dict, source.dict->entries[i].key, source.dict->entries[i].value);
        return;
    }
    const jlist pairs = jvalue_items(j, source);
    for (size_t i = 0; i < pairs.count; i++) {
        const jlist pair = jvalue_items(j, jlist_at(&pairs, i));
        if (pair.count != 2)
            JINJA_FAIL(j, "a dict is made from pairs, not from %zu values", pair.count);
        jdict_set(j, dict, jlist_at(&pair, 0), jlist_at(&pair, 1));
    }
}

jvalue jdict_copy(jinja *j, const jdict *dict) {
    const jvalue copy = jdict_new(j, J_DICT);
    for (size_t i = 0; i < dict->count; i++)
        jdict_set(j, copy.dict, dict->entries[i].key, dict->entries[i].value);
    return copy;
}

jlist jdict_pairs(jinja *j, const jdict *dict) {
    jlist pairs = {0};
    for (size_t i = 0; i < dict->count; i++)
        jlist_push(j, &pairs, jlist_pair(j, dict->entries[i].key, dict->entries[i].value));
    return pairs;
}

jvalue jvalue_field(jinja *j, jvalue object, const char *name) {
    const jtext key = {.ptr = name, .len = strlen(name)};
    const jentry *entry = object.type == J_DICT ? jdict_find(j, object.dict, JSTRING(&key)) : NULL;
    return entry ? entry->value : JUNDEFINED;
}

void jvalue_set_field(jinja *j, jvalue object, const char *name, jvalue value) {
    jdict_set(j, object.dict, jvalue_literal(j, name), value);
}

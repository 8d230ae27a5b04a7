/* Changing bytes nearly always breaks JSON, and so would test little but the JSON library. */
#include "fuzz/support.h"

enum { MAX_NODES = 4096, MAX_PARTS = 16, TEXT_SLACK = 64 };

static const char EDGES[] =
    "[null, true, false, 0, 1, -1, 2, 3, 32, 255, 256, 4097, 65536, 2147483647, 2147483648,"
    " -2147483649, 4294967296, 9007199254740993, 9223372036854775807,"
    " -9223372036854775808, 0.5, -0.0, 1e-320, 1e18, 1e39, -1e308, 1e308,"
    " \"\", \"\\u0000\", \"a\\u0000b\", \"\\n\", \"\\ud83d\\ude00\", [], {}, [[]], [{}], [null]]";

typedef struct nodes {
    json_t *items[MAX_NODES];
    int count;
} nodes;

/* A container is listed once more for each member, so that every member is as likely to change. */
static void collect(json_t *value, nodes *found, bool containers_only) {
    const size_t times = !containers_only ? 1
                         : json_is_object(value) || json_is_array(value)
                             ? 1 + json_object_size(value) + MIN(json_array_size(value), 4)
                             : 0;
    for (size_t i = 0; i < times && found->count < MAX_NODES; i++)
        found->items[found->count++] = value;
    const char *key;
    json_t *item;
    json_object_foreach(value, key, item) collect(item, found, containers_only);
    for (size_t i = 0; i < json_array_size(value); i++)
        collect(json_array_get(value, i), found, containers_only);
}

static json_t *pick(json_t *root, bool containers_only, uint64_t *random) {
    static nodes found;
    found.count = 0;
    collect(root, &found, containers_only);
    return found.count ? found.items[random_below(random, found.count)] : NULL;
}

static const char *pick_key(json_t *object, uint64_t *random) {
    void *at = json_object_iter(object);
    for (int skip = at ? random_below(random, (int)json_object_size(object)) : 0; skip; skip--)
        at = json_object_iter_next(object, at);
    return at ? json_object_iter_key(at) : "";
}

/* Inputs seen lately, from which keys and values are borrowed. */
static json_t *pick_donor(json_t *root, uint64_t *random) {
    static json_t *donors[64];
    json_t **donor = &donors[random_below(random, COUNT_OF(donors))];
    if (!*donor || random_below(random, 32) == 0) {
        json_decref(*donor);
        *donor = json_deep_copy(root);
    }
    return random_below(random, 3) ? *donor : root;
}

static json_t *mutate_string(const json_t *old) {
    const size_t size = json_string_length(old);
    uint8_t *text = calloc(size + TEXT_SLACK, 1);
    REQUIRE(text);
    memcpy(text, json_string_value(old), size);
    json_t *made = json_stringn((const char *)text, LLVMFuzzerMutate(text, MAX(size, 1), size + TEXT_SLACK));
    free(text);
    return made ? made : json_string("");
}

static json_t *make_value(json_t *old, json_t *donor, uint64_t *random) {
    static json_t *edges;
    if (!edges)
        edges = json_loads(EDGES, JSON_ALLOW_NUL, NULL);
    const int way = random_below(random, 8);
    if (way < 4 && json_is_string(old))
        return mutate_string(old);
    if (way < 5 && json_is_integer(old)) {
        const json_int_t number = json_integer_value(old) % (INT64_C(1) << 40),
                         small = random_below(random, 9);
        const json_int_t near[] = {number + small - 4, number * 2, number / 2, small * 4, small};
        return json_integer(near[way]);
    }
    if (way % 2)
        return json_deep_copy(pick(donor, false, random));
    return json_deep_copy(json_array_get(edges, (size_t)random_below(random, (int)json_array_size(edges))));
}

static void mutate_container(json_t *target, json_t *donor, uint64_t *random) {
    const int way = random_below(random, 12);
    if (json_is_array(target)) {
        const size_t at = (size_t)random_below(random, (int)json_array_size(target) + 1);
        json_t *old = json_array_get(target, at);
        if (way == 0)
            json_array_remove(target, at);
        else if (way < 3 || !old)
            json_array_append_new(target, old ? json_deep_copy(old) : make_value(NULL, donor, random));
        else
            json_array_set_new(target, at, make_value(old, donor, random));
        return;
    }
    json_t *source = way < 4 ? pick(donor, true, random) : target;
    char *key = fuzz_copy(str_of(pick_key(source, random)), true);
    json_t *old = json_object_get(source, key);
    if (way == 4)
        json_object_del(target, key);
    else
        json_object_set_new(target, key,
                            way < 3 && old ? json_deep_copy(old) : make_value(old, donor, random));
    free(key);
}

size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t random = seed;
    str rest = {(const char *)data, size}, parts[MAX_PARTS];
    int n_parts = 0;
    while (rest.len && n_parts < MAX_PARTS) {
        parts[n_parts] = fuzz_take_part(&rest);
        n_parts += parts[n_parts].len && (parts[n_parts].ptr[0] == '{' || parts[n_parts].ptr[0] == '[');
    }
    if (!n_parts || random_below(&random, 8) == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    const str part = parts[random_below(&random, n_parts)];
    json_t *root = json_loadb(part.ptr, part.len, JSON_ALLOW_NUL, NULL);
    if (!root)
        return LLVMFuzzerMutate(data, size, capacity);
    mutate_container(pick(root, true, &random), pick_donor(root, &random), &random);
    char *text = json_dumps(root, JSON_COMPACT);
    const size_t start = (size_t)(part.ptr - (const char *)data), length = text ? strlen(text) : 0;
    if (text && size - part.len + length <= capacity) {
        memmove(data + start + length, data + start + part.len, size - start - part.len);
        memcpy(data + start, text, length);
        size = size - part.len + length;
    }
    free(text);
    json_decref(root);
    return size;
}

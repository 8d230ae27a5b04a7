#include "cli/suggest.h"

#include "base/util.h"

enum { LONGEST = 40 };

static str without_dashes(str name) {
    while (name.len && *name.ptr == '-')
        name = (str){name.ptr + 1, name.len - 1};
    name.len = MIN(name.len, (size_t)LONGEST);
    return name;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(str a, str b) {
    int d[LONGEST + 1][LONGEST + 1];
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            if (i == 0 || j == 0) {
                d[i][j] = (int)(i + j);
                continue;
            }
            d[i][j] = MIN(d[i - 1][j], d[i][j - 1]) + 1;
            d[i][j] = MIN(d[i][j], d[i - 1][j - 1] + (a.ptr[i - 1] != b.ptr[j - 1]));
            if (i > 1 && j > 1 && a.ptr[i - 1] == b.ptr[j - 2] && a.ptr[i - 2] == b.ptr[j - 1])
                d[i][j] = MIN(d[i][j], d[i - 2][j - 2] + 1);
        }
    }
    return d[a.len][b.len];
}

void suggestion_offer(suggestion *s, str name) {
    const str typed = without_dashes(s->typed), offered = without_dashes(name);
    int distance = edit_distance(typed, offered);
    const size_t shared = MIN(typed.len, offered.len);
    if (shared >= 4 && memcmp(typed.ptr, offered.ptr, shared) == 0)
        distance = MIN(distance, 2);
    if (!s->best.len || distance < s->distance) {
        s->best = name;
        s->distance = distance;
    }
}

bool suggestion_is_likely(const suggestion *s) {
    return s->best.len && s->distance <= 1 + (int)without_dashes(s->typed).len / 4;
}

/* Pages and recurrent state lie in shared memory, so the host converts them where they are. */
#include "backend/hexagon/host/program.h"

#include <math.h>

wyrm_status npu_reserve(program *prog, page_pool pool, int n_pages, wyrm_error *err) {
    npu_program *p = (npu_program *)prog;
    if (n_pages <= p->n_pages[pool])
        return WYRM_OK;
    size_t page_bytes = 0;
    /* A buffer cannot grow, and each new one would take one of the DSP's few mappings. */
    for (int i = 0; i < p->n_segments; i++) {
        segment *s = &p->segments[i];
        if (!s->holds_pages || s->pool != pool)
            continue;
        shared_buffer larger;
        TRY(shared_alloc(s->bytes * (size_t)n_pages + READ_AHEAD, &larger, err));
        if (s->memory.data)
            memcpy(larger.data, s->memory.data, s->bytes * (size_t)p->n_pages[pool]);
        shared_free(&s->memory);
        s->memory = larger;
        program_publish(p, i);
        page_bytes += s->bytes;
    }
    prog->state_bytes += page_bytes * (size_t)(n_pages - p->n_pages[pool]);
    p->n_pages[pool] = n_pages;
    return WYRM_OK;
}

static inline void exchange(void *ours, void *portable, size_t bytes, bool reading) {
    memcpy(reading ? portable : ours, reading ? ours : portable, bytes);
}

static void exchange_block(int type, bool value, int position, uint8_t *strip, uint8_t *block, bool reading) {
    exchange(strip + scale_place(value, position), block, 2, reading);
    for (int byte = 0; byte < code_bytes(type); byte++)
        exchange(strip + code_place(type, value, position, byte), block + 2 + byte, 1, reading);
}

/* One head's keys or values, whose type the DSP knows as `form`. */
static void exchange_head(const kv_cache *cache, bool values, int form, uint8_t *ours, uint8_t *portable,
                          bool reading) {
    const tensor_type *type = values ? cache->value_type : cache->key_type;
    const int size = cache->head_size;
    const size_t stride = type_bytes(type, (size_t)size) * (size_t)cache->kv_heads;
    for (int position = 0; position < PAGE_TOKENS; position++, portable += stride) {
        for (int b = 0; form != CACHE_F16 && b < size / LANES; b++)
            exchange_block(form, values, position, ours + b * strip_bytes(form),
                           portable + b * type->block_bytes, reading);
        for (int d = 0; form == CACHE_F16 && d < size; d++)
            exchange(ours + 2 * (values ? value_index(position, d) : key_index(position, d, size)),
                     portable + 2 * d, 2, reading);
    }
}

static wyrm_status exchange_page(program *prog, page_pool pool, int page, uint8_t *portable, bool reading) {
    const npu_program *p = (npu_program *)prog;
    for (int i = 0; i < p->plan->n_caches; i++) {
        const kv_cache *cache = &p->plan->caches[i];
        const dsp_cache *d = &p->caches[i].dsp;
        if (cache->pool != pool)
            continue;
        uint8_t *ours = p->segments[p->caches[i].segment].memory.data + (size_t)page * d->page_stride + d->at;
        uint8_t *keys = portable + cache->offset, *values = keys + PAGE_TOKENS * cache_key_bytes(cache);
        for (int h = 0; h < cache->kv_heads; h++, ours += d->key_bytes + d->value_bytes) {
            const size_t first = (size_t)h * (size_t)cache->head_size;
            exchange_head(cache, false, d->key_type, ours, keys + type_bytes(cache->key_type, first),
                          reading);
            exchange_head(cache, true, d->value_type, ours + d->key_bytes,
                          values + type_bytes(cache->value_type, first), reading);
        }
    }
    return WYRM_OK;
}

wyrm_status npu_read_page(program *prog, page_pool pool, int page, void *portable, wyrm_error *err) {
    (void)err;
    return exchange_page(prog, pool, page, portable, true);
}

wyrm_status npu_write_page(program *prog, page_pool pool, int page, const void *portable, wyrm_error *err) {
    (void)err;
    return exchange_page(prog, pool, page, (uint8_t *)portable, false);
}

static wyrm_status exchange_state(program *prog, int sequence, float *all, bool reading) {
    const npu_program *p = (npu_program *)prog;
    for (int i = 0; i < p->plan->n_ops; i++) {
        const op *o = &p->plan->ops[i];
        if (o->kind != OP_SHORT_CONV && o->kind != OP_DELTA_NET)
            continue;
        const dsp_recurrent *d = &program_ops(p)[i].recurrent;
        const int index = o->kind == OP_SHORT_CONV ? o->short_conv.state : o->delta_net.state;
        float *portable = all + p->plan->states[index].offset;
        float *ours = (float *)(p->main.data + d->state + (size_t)sequence * d->state_bytes);
        for (int t = 1; t < d->n_taps; t++, ours += fours_up(d->channels), portable += d->channels)
            exchange(ours, portable, sizeof(float) * (size_t)d->channels, reading);
        const int size = d->head_size, stride = fours_up(size);
        for (int head = 0; head < d->value_heads; head++, ours += size * stride)
            for (int value = 0; value < size; value++)
                for (int key = 0; key < size; key++)
                    exchange(ours + (value / FOUR_LANES * size + key) * FOUR_LANES + value % FOUR_LANES,
                             portable++, sizeof(float), reading);
        for (float *x = all + p->plan->states[index].offset; reading && x < portable; x++)
            *x = fabsf(*x) < SOUND_LIMIT ? *x : NAN;
    }
    return WYRM_OK;
}

wyrm_status npu_read_state(program *prog, int sequence, float *portable, wyrm_error *err) {
    (void)err;
    return exchange_state(prog, sequence, portable, true);
}

wyrm_status npu_write_state(program *prog, int sequence, const float *portable, wyrm_error *err) {
    (void)err;
    return exchange_state(prog, sequence, (float *)portable, false);
}

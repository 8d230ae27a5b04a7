/* Sequence state on the device: each layer's cache is one buffer that grows with use. */
#include "backend/opencl/program.h"

_Static_assert(KV_PAGE == PAGE_TOKENS, "kernels and plans must agree on the page");

int gpu_kv_type(const tensor_type *type) {
    return type->id == TYPE_F16 ? KV_F16 : type->id == TYPE_Q8_0 ? KV_Q8 : KV_Q4;
}

static size_t head_bytes(const kv_cache *cache, const tensor_type *type) {
    return sizeof(uint32_t) * (size_t)KV_WORDS(gpu_kv_type(type), DIV_UP(cache->head_size, 8));
}

size_t gpu_page_bytes(const kv_cache *cache) {
    return (size_t)cache->kv_heads *
           (head_bytes(cache, cache->key_type) + head_bytes(cache, cache->value_type));
}

wyrm_status gpu_list_bind_cache(gpu_program *prog, gpu_list *list, int cache, wyrm_error *err) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->launches[i].cache != cache)
            continue;
        gpu_list_forget_recordings(prog, list);
        const cl_int code = prog->dev->cl.clSetKernelArg(list->launches[i].kernel, 0, sizeof(cl_mem),
                                                         (const void *)&prog->caches[cache]);
        TRY(gpu_status(prog->dev, code, "bind a cache", err));
    }
    return WYRM_OK;
}

static wyrm_status rebind(gpu_program *prog, int cache, wyrm_error *err) {
    for (int side = 0; side < N_SIDES; side++)
        for (int batch = 0; batch < N_BATCHES; batch++)
            TRY(gpu_list_bind_cache(prog, &prog->lists[side][batch], cache, err));
    return WYRM_OK;
}

/* Waits for the copy, so that only one layer is ever held twice. */
static wyrm_status grow(gpu_program *prog, int cache, size_t old_bytes, size_t bytes, wyrm_error *err) {
    gpu_device *dev = prog->dev;
    cl_mem grown, old = prog->caches[cache];
    TRY(gpu_buffer_create(dev, CL_MEM_READ_WRITE, bytes, &grown, err));
    wyrm_status status = gpu_buffer_clear(dev, grown, old_bytes, bytes - old_bytes, err);
    if (status == WYRM_OK && old_bytes > 0) {
        const cl_int code =
            dev->cl.clEnqueueCopyBuffer(dev->queue, old, grown, 0, 0, old_bytes, 0, NULL, NULL);
        status = gpu_status(dev, code == CL_SUCCESS ? gpu_finish(dev) : code, "grow the cache", err);
    }
    if (status != WYRM_OK) {
        if (!dev->hung)
            dev->cl.clReleaseMemObject(grown);
        return status;
    }
    prog->caches[cache] = grown;
    status = rebind(prog, cache, err);
    if (old)
        dev->cl.clReleaseMemObject(old);
    return status;
}

wyrm_status gpu_reserve(program *base, page_pool pool, int n_pages, wyrm_error *err) {
    gpu_program *prog = gpu_program_of(base);
    const size_t held = (size_t)prog->pages[pool];
    if ((size_t)n_pages <= held)
        return WYRM_OK;
    size_t added = 0;
    for (int i = 0; i < prog->plan->n_caches; i++) {
        const size_t page = gpu_page_bytes(&prog->plan->caches[i]);
        if (prog->plan->caches[i].pool == pool) {
            TRY(grow(prog, i, held * page, (size_t)n_pages * page, err));
            added += ((size_t)n_pages - held) * page;
        }
    }
    base->state_bytes += added;
    prog->pages[pool] = n_pages;
    gpu_prepare_replay(prog);
    return WYRM_OK;
}

static void copy(bool to_device, uint8_t *packed, uint8_t *portable, size_t bytes) {
    memcpy(to_device ? packed : portable, to_device ? portable : packed, bytes);
}

/* Chunk `part` of a Q4_0 block, whose 16 bytes hold their first 16 codes in the low nibbles. */
static void convert_nibbles(bool to_device, uint8_t *chunk, uint8_t *codes, int part) {
    const int shift = part / 2 * 4;
    for (int i = 0; i < 8; i++) {
        uint8_t *code = &codes[part % 2 * 8 + i];
        if (to_device)
            chunk[i / 2] |= (uint8_t)((*code >> shift & 15) << i % 2 * 4);
        else
            *code = (uint8_t)((shift ? *code : 0) | (chunk[i / 2] >> i % 2 * 4 & 15) << shift);
    }
}

/* Between one head's keys or values on the device, and its columns of the portable rows. */
static void convert_head(bool to_device, const kv_cache *cache, bool keys, uint8_t *packed,
                         uint8_t *portable) {
    const int type = gpu_kv_type(keys ? cache->key_type : cache->value_type);
    const int chunks = DIV_UP(cache->head_size, 8), block_bytes = 2 + 16 * type;
    uint8_t *scales = packed + 4 * type * chunks * KV_PAGE;
    for (int position = 0; position < KV_PAGE; position++) {
        uint8_t *row =
            portable + (size_t)position * (keys ? cache_key_bytes(cache) : cache_value_bytes(cache));
        for (int c = 0; c < chunks; c++) {
            const int unit = keys ? c * KV_PAGE + position : position * chunks + c;
            uint8_t *chunk = packed + 4 * type * unit;
            if (type == KV_F16) {
                copy(to_device, chunk, row + 16 * c, 2 * (size_t)MIN(8, cache->head_size - 8 * c));
                continue;
            }
            uint8_t *block = row + c / 4 * block_bytes;
            copy(to_device, scales + 2 * (keys ? c / 4 * KV_PAGE + position : unit / 4), block, 2);
            if (type == KV_Q8)
                copy(to_device, chunk, block + 2 + c % 4 * 8, 8);
            else
                convert_nibbles(to_device, chunk, block + 2, c % 4);
        }
    }
}

static void convert_page(bool to_device, const kv_cache *cache, uint8_t *packed, uint8_t *portable) {
    uint8_t *keys = portable + cache->offset, *values = keys + PAGE_TOKENS * cache_key_bytes(cache);
    for (size_t head = 0; head < (size_t)cache->kv_heads; head++) {
        const size_t first = head * (size_t)cache->head_size;
        convert_head(to_device, cache, true, packed, keys + type_bytes(cache->key_type, first));
        packed += head_bytes(cache, cache->key_type);
        convert_head(to_device, cache, false, packed, values + type_bytes(cache->value_type, first));
        packed += head_bytes(cache, cache->value_type);
    }
}

static wyrm_status move_page(bool to_device, gpu_program *prog, page_pool pool, int page, uint8_t *portable,
                             wyrm_error *err) {
    for (int i = 0; i < prog->plan->n_caches; i++) {
        const kv_cache *cache = &prog->plan->caches[i];
        const size_t bytes = gpu_page_bytes(cache), offset = (size_t)page * bytes;
        if (cache->pool != pool)
            continue;
        if (to_device)
            memset(prog->page_copy, 0, bytes);
        else
            TRY(gpu_buffer_read(prog->dev, prog->caches[i], offset, prog->page_copy, bytes, err));
        convert_page(to_device, cache, prog->page_copy, portable);
        if (to_device)
            TRY(gpu_buffer_write(prog->dev, prog->caches[i], offset, prog->page_copy, bytes, err));
    }
    return WYRM_OK;
}

wyrm_status gpu_read_page(program *prog, page_pool pool, int page, void *portable, wyrm_error *err) {
    return move_page(false, gpu_program_of(prog), pool, page, portable, err);
}

wyrm_status gpu_write_page(program *prog, page_pool pool, int page, const void *portable, wyrm_error *err) {
    return move_page(true, gpu_program_of(prog), pool, page, (uint8_t *)portable, err);
}

static wyrm_status move_state(bool to_device, gpu_program *prog, int sequence, float *portable,
                              wyrm_error *err) {
    for (int i = 0; i < prog->plan->n_states; i++) {
        const recurrent_state *state = &prog->plan->states[i];
        const size_t bytes = state->floats * sizeof(float), offset = (size_t)sequence * bytes;
        float *own = portable + state->offset;
        if (bytes > 0)
            TRY(to_device ? gpu_buffer_write(prog->dev, prog->states[i], offset, own, bytes, err)
                          : gpu_buffer_read(prog->dev, prog->states[i], offset, own, bytes, err));
    }
    return WYRM_OK;
}

wyrm_status gpu_read_state(program *prog, int sequence, float *portable, wyrm_error *err) {
    return move_state(false, gpu_program_of(prog), sequence, portable, err);
}

wyrm_status gpu_write_state(program *prog, int sequence, const float *portable, wyrm_error *err) {
    return move_state(true, gpu_program_of(prog), sequence, (float *)portable, err);
}

/* Puts a step's keys and values in the cache. A group takes the key and value of two heads of a row. */

KERNEL(64) store_kv(CACHE, STEP, HEADS, TURN, INPUT(k), INPUT(v)) {
    LOCAL_FLOATS(vectors, 4 * 8 * MOST_CHUNKS);
    LOCAL_FLOATS(squares, 64);
    const int row = GROUP(0), slot = LANE / 16, head = GROUP(1) * 2 + slot / 2;
    const bool is_key = slot % 2 == 0;
    local float *vector = vectors + slot * 8 * CHUNKS;
    if (head < kv_heads)
        squares[LANE] = TURN_KEY_OR_VALUE(is_key, row, head, vector);
    SYNC();
    const int4 own = STEP_ROW(row);
    const int page = PAGE_OF(own.x, own.y / KV_PAGE);
    if (head < kv_heads)
        STORE_KEY_OR_VALUE(is_key, page, own.y, head, vector, squares + 16 * slot);
}

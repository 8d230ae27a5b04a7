#include "server/catalog.h"

#include "base/util.h"
#include "server/request.h"

wyrm_estimate catalog_estimate(const catalog_model *model, uint64_t spare_bytes) {
    const uint64_t weights = (uint64_t)model->weight_mib << 20, read = (uint64_t)model->token_mib << 20;
    wyrm_estimate estimate = wyrm_estimate_size(weights, read);
    if (spare_bytes)
        estimate.fit = wyrm_estimate_size(weights - MIN(weights, spare_bytes), read).fit;
    return estimate;
}

json_t *estimate_as_json(const wyrm_estimate *e) {
    static const char *const fits[] = {
        [WYRM_FIT_PACKED] = "packed", [WYRM_FIT_MAPPED] = "mapped", [WYRM_FIT_TOO_LARGE] = "too_large"};
    const bool has_speed = e->generation > 0;
    return json_pack("{ss si sI sI sI sI so so}", "fit", fits[e->fit], "context", e->context, "weight_bytes",
                     (json_int_t)e->weight_bytes, "other_bytes", (json_int_t)e->other_bytes, "image_bytes",
                     (json_int_t)e->image_bytes, "free_bytes", (json_int_t)e->free_bytes, "generation",
                     has_speed ? json_real(e->generation) : json_null(), "basis",
                     has_speed ? json_text(str_of(e->basis)) : json_null());
}

static bool is_installed(const store *s, const catalog_model *model) {
    const stored_model *found;
    return store_find(s, model->short_name, &found, NULL) == WYRM_OK && *found->file;
}

json_t *catalog_as_json(uint64_t spare_bytes) {
    store s;
    json_t *rows = store_open(&s, NULL) == WYRM_ERR_MEMORY ? NULL : json_array();
    const catalog_model *model;
    for (size_t i = 0; (model = catalog_at(i)); i++) {
        const wyrm_estimate estimate = catalog_estimate(model, spare_bytes);
        json_push(&rows, json_pack("{ss ss ss sI sb sb so}", "name", model->short_name, "source", model->name,
                                   "note", model->note, "bytes", (json_int_t)model->download_mib << 20,
                                   "adds_projector", catalog_adds_projector(model), "installed",
                                   is_installed(&s, model), "estimate", estimate_as_json(&estimate)));
    }
    store_close(&s);
    return rows;
}

wyrm_status catalog_list(request *r, wyrm_error *err) {
    return respond_json(
        r, json_pack("{s:o}", "models", catalog_as_json(table_loaded_bytes(r->server->models))), err);
}

/* /slots: what each slot is doing, and llama-server's way of saving one to a file. */
#include "base/file.h"
#include "base/util.h"
#include "server/guard.h"

#include <stdlib.h>
#include <sys/stat.h>

wyrm_status slots_list(request *r, wyrm_error *err) {
    request_peek_model(r);
    json_t *slots = json_array();
    for (int id = 0; id < r->model->settings.engine.sequences; id++) {
        const wyrm_slot_info slot = r->loaded && r->loaded->scheduler
                                        ? wyrm_slot_describe_for(r->loaded->scheduler, r->tenant->name, id)
                                        : (wyrm_slot_info){0};
        json_push(&slots, json_pack("{s:i, s:i, s:b, s:i, s:I, s:i, s:i, s:i, s:[{s:i}]}", "id", id, "n_ctx",
                                    r->context, "is_processing", slot.busy, "n_tokens", slot.tokens,
                                    "id_task", (json_int_t)slot.job, "n_prompt_tokens", slot.usage.prompt,
                                    "n_prompt_tokens_cache", slot.usage.cached, "n_prompt_tokens_processed",
                                    slot.usage.computed, "next_token", "n_decoded", slot.usage.generated));
    }
    return respond_json(r, slots, err);
}

static bool is_bare_name(str name) {
    for (size_t i = 0; i < name.len; i++)
        if ((uint8_t)name.ptr[i] < ' ' || strchr("/\\:", name.ptr[i]))
            return false;
    return name.len > 0 && name.len <= 200 && name.ptr[0] != '.';
}

static wyrm_status slot_path(request *r, bool must_exist, char *path, wyrm_error *err) {
    const char *folder = r->server->options.slot_folder;
    if (!folder)
        return REFUSE(r, err, 501,
                      "slot files are off; start with --slot-save-path, or rely on the prompt cache");
    TRY(guard_parse_body(r, err));
    const str name = json_member_str(r->json, "filename");
    if (!is_bare_name(name))
        return REFUSE(r, err, 400,
                      "'filename' must be a bare name of up to 200 bytes that begins with no dot");
    char own[PATH_BYTES]; /* its dot keeps it out of reach of any name */
    if (r->tenant->name) {
        TRY(path_format(own, err, "%s/.%s", folder, r->tenant->name));
        TRY(must_exist ? WYRM_OK : folder_create(own, err));
        folder = own;
    }
    TRY(path_format(path, err, "%s/%s", folder, name.ptr));
    struct stat info;
    if (lstat(path, &info) == 0 ? !S_ISREG(info.st_mode) : must_exist)
        return REFUSE(r, err, 400, "'%s' is not a plain file in the slot folder; check the name", name.ptr);
    return WYRM_OK;
}

static wyrm_status transfer(request *r, int slot, bool saving, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(slot_path(r, !saving, path, err));
    const double started = clock_seconds();
    wyrm_slot_result done;
    TRY((saving ? wyrm_slot_save_for : wyrm_slot_restore_for)(r->loaded->scheduler, r->tenant->name, slot,
                                                              path, &done, err));
    return respond_json(r,
                        json_pack("{s:i, s:O, s:i, s:I, s:{s:f}}", "id_slot", slot, "filename",
                                  json_member(r->json, "filename"), saving ? "n_saved" : "n_restored",
                                  done.tokens, saving ? "n_written" : "n_read", (json_int_t)done.bytes,
                                  "timings", saving ? "save_ms" : "restore_ms",
                                  (clock_seconds() - started) * 1e3),
                        err);
}

wyrm_status slots_act(request *r, wyrm_error *err) {
    const char *number = strstr(r->path, "/slots/") + strlen("/slots/"), *action = request_query(r, "action");
    char *end;
    const long slot = strtol(number, &end, 10);
    const int n_slots = r->loaded->info.options.sequences;
    if (end == number || *end || slot < 0 || slot >= n_slots)
        return REFUSE(r, err, 400, "there is no slot '%s'; use 0 to %d", number, n_slots - 1);
    if (action && (strcmp(action, "save") == 0 || strcmp(action, "restore") == 0))
        return transfer(r, (int)slot, action[0] == 's', err);
    if (!action || strcmp(action, "erase") != 0)
        return REFUSE(r, err, 400, "add ?action=save, restore or erase");
    wyrm_slot_result done;
    TRY(wyrm_slot_erase_for(r->loaded->scheduler, r->tenant->name, (int)slot, &done, err));
    return respond_json(r, json_pack("{s:i, s:i}", "id_slot", (int)slot, "n_erased", done.tokens), err);
}

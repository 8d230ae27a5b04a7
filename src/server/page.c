#include "server/page.h"

#include "server/request.h"

static wyrm_status send_file(request *r, const char *name, wyrm_error *err) {
    for (const page_file *file = page_files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return respond_bytes(r, file->type, str_of((const char *)file->text), err);
    return REFUSE(r, err, 404, "the page has no file %.100s", name);
}

wyrm_status page_send(request *r, wyrm_error *err) {
    return send_file(r, strrchr(r->path, '/') + 1, err);
}

/* An Android app for Ollama, written in Dart, takes an address only if it gets these words. */
wyrm_status page_root(request *r, wyrm_error *err) {
    const char *agent = request_header(r, "User-Agent");
    if (agent && strncmp(agent, "Dart/", 5) == 0)
        return respond_bytes(r, "text/plain; charset=utf-8", str_of("Ollama is running"), err);
    return send_file(r, "index.html", err);
}

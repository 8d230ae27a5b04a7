#include "server/guard.h"

#include <microhttpd.h>
#include <poll.h>

const char *request_header(const request *r, const char *name) {
    return MHD_lookup_connection_value(r->connection, MHD_HEADER_KIND, name);
}

const char *request_query(const request *r, const char *name) {
    return MHD_lookup_connection_value(r->connection, MHD_GET_ARGUMENT_KIND, name);
}

int request_socket(const request *r) {
    return MHD_get_connection_info(r->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

bool request_abandoned(const request *r) {
    struct pollfd watched = {.fd = request_socket(r), .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

void request_pause_timeout(const request *r, bool paused) {
    MHD_set_connection_option(r->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              paused ? 0U : (unsigned)r->server->options.timeout);
}

static void add_cors_headers(const request *r, struct MHD_Response *response) {
    const char *origin = request_header(r, "Origin");
    MHD_add_response_header(response, "Vary", "Origin");
    if (!origin || r->status == MHD_HTTP_FORBIDDEN || !guard_allows_origin(r, origin))
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
    if (strcmp(r->method, "OPTIONS") != 0)
        return;
    const char *headers = request_header(r, "Access-Control-Request-Headers");
    MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, POST");
    MHD_add_response_header(response, "Access-Control-Allow-Headers", headers && *headers ? headers : "*");
}

static wyrm_status queue(request *r, const char *type, struct MHD_Response *response, wyrm_error *err) {
    if (!response)
        return FAIL_MEMORY(err);
    if (!r->status)
        r->status = MHD_HTTP_OK;
    MHD_add_response_header(response, "Content-Type", type);
    MHD_add_response_header(response, "Cache-Control", "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Content-Security-Policy",
                            "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'");
    if (r->status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (r->status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, "Allow", r->route->method);
    if (r->status == MHD_HTTP_SERVICE_UNAVAILABLE)
        MHD_add_response_header(response, "Retry-After", "2");
    add_cors_headers(r, response);
    r->responded = MHD_queue_response(r->connection, (unsigned)r->status, response) == MHD_YES;
    MHD_destroy_response(response);
    return r->responded ? WYRM_OK : FAIL(err, WYRM_ERR_IO, "the connection closed");
}

wyrm_status respond_bytes(request *r, const char *type, str bytes, wyrm_error *err) {
    return queue(r, type,
                 MHD_create_response_from_buffer(bytes.len, (void *)bytes.ptr, MHD_RESPMEM_MUST_COPY), err);
}

wyrm_status respond_json(request *r, json_t *value, wyrm_error *err) {
    strbuf body = {0};
    json_append(&body, value);
    const wyrm_status status =
        body.failed ? FAIL_MEMORY(err)
                    : respond_bytes(r, "application/json; charset=utf-8", strbuf_view(&body), err);
    strbuf_free(&body);
    return status;
}

wyrm_status respond_stream(request *r, stream_reader *read, void *user, wyrm_error *err) {
    return queue(r, "text/event-stream",
                 MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 16384, read, user, NULL), err);
}

static int http_status_of(wyrm_status status) {
    if (status == WYRM_ERR_BUSY || status == WYRM_ERR_CANCELLED)
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    const bool input_at_fault = status == WYRM_ERR_ARGUMENT || status == WYRM_ERR_FORMAT ||
                                status == WYRM_ERR_UNSUPPORTED || status == WYRM_ERR_CONTEXT;
    return input_at_fault ? MHD_HTTP_BAD_REQUEST : MHD_HTTP_INTERNAL_SERVER_ERROR;
}

static const char *error_type(int status, bool anthropic) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_FORBIDDEN:
        return "permission_error";
    case MHD_HTTP_NOT_FOUND:
        return "not_found_error";
    case MHD_HTTP_NOT_IMPLEMENTED:
        return anthropic ? "api_error" : "not_supported_error";
    case MHD_HTTP_SERVICE_UNAVAILABLE:
        return anthropic ? "overloaded_error" : "unavailable_error";
    case MHD_HTTP_INTERNAL_SERVER_ERROR:
        return anthropic ? "api_error" : "server_error";
    default:
        return "invalid_request_error";
    }
}

json_t *request_failure(request *r, const wyrm_error *failure) {
    if (r->status < MHD_HTTP_BAD_REQUEST)
        r->status = http_status_of(failure->status);
    snprintf(r->note, sizeof r->note, "%.250s", failure->message);
    const bool anthropic = r->route && r->route->flags & ROUTE_ANTHROPIC;
    const bool overflow = r->overflow_tokens > 0;
    json_t *error = json_pack(
        "{s:i, s:o, s:s}", "code", r->status, "message", json_text(str_of(failure->message)), "type",
        overflow && !anthropic ? "exceed_context_size_error" : error_type(r->status, anthropic));
    if (overflow)
        error = json_merge(error, json_pack("{s:I, s:i}", "n_prompt_tokens", (json_int_t)r->overflow_tokens,
                                            "n_ctx", r->server->engine.options.context));
    return json_pack("{s:s*, s:o}", "type", anthropic ? "error" : NULL, "error", error);
}

#include "server/request.h"

#include <microhttpd.h>
#include <poll.h>

const char *request_header(const request *r, const char *name) {
    return MHD_lookup_connection_value(r->connection, MHD_HEADER_KIND, name);
}

const char *request_query(const request *r, const char *name) {
    return MHD_lookup_connection_value(r->connection, MHD_GET_ARGUMENT_KIND, name);
}

bool request_abandoned(const request *r) {
    struct pollfd watched = {.fd = connection_socket(r->connection), .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

void request_pause_timeout(const request *r, bool paused) {
    MHD_set_connection_option(r->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              paused ? 0U : (unsigned)r->server->options.timeout);
}

/* Clients look for these words, and then shorten the conversation. */
wyrm_status request_refuse_overflow(request *r, const char *qualifier, size_t n_tokens, wyrm_error *err) {
    r->overflow_tokens = n_tokens;
    return FAIL(err, WYRM_ERR_CONTEXT,
                "%srequest (%s%zu tokens) exceeds the available context size (%d tokens); shorten it, or "
                "raise -c",
                r->route->flags & ROUTE_ANTHROPIC ? "prompt is too long: " : "", qualifier, n_tokens,
                r->context);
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
    const bool anthropic = r->route && r->route->flags & ROUTE_ANTHROPIC;
    const bool overflow = r->overflow_tokens > 0;
    const char *type =
        overflow && !anthropic ? "exceed_context_size_error" : error_type(r->status, anthropic);
    /* Any message but the engine's own may quote the request. */
    const bool engines = r->answer && r->status >= MHD_HTTP_INTERNAL_SERVER_ERROR;
    snprintf(r->note, sizeof r->note, "%.250s", engines ? failure->message : type);
    if (r->route && r->route->flags & ROUTE_OLLAMA)
        return json_pack("{s:o}", "error", json_text(str_of(failure->message)));
    json_t *error = json_pack("{s:i, s:o, s:s}", "code", r->status, "message",
                              json_text(str_of(failure->message)), "type", type);
    if (overflow)
        error = json_merge(error, json_pack("{s:I, s:i}", "n_prompt_tokens", (json_int_t)r->overflow_tokens,
                                            "n_ctx", r->context));
    return json_pack("{s:s*, s:o}", "type", anthropic ? "error" : NULL, "error", error);
}

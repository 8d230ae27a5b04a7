#include "hub/http.h"

#include "base/log.h"
#include "base/util.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_REDIRECTS = 10, MAX_TEXT_BYTES = 64 << 20, CONNECT_SECONDS = 30, STALL_SECONDS = 60 };
/* Waits double from 1 s. A server that answers and then sends nothing new is not out of reach, so it gets
 * fewer. The hub counts requests over five minutes. */
enum { MAX_WAITS = 7, MAX_WAITS_IF_UP = 4, MAX_WAIT_SECONDS = 16, MAX_RETRY_AFTER = 600 };

#define USE_A_FILE "or get a GGUF file another way and use 'wyrm run -m FILE'"

typedef struct address {
    CURLU *url;
    char origin[320]; /* scheme://host:port */
    char shown[512];  /* for messages: without a password or a query, which may be secret */
} address;

struct http_client {
    CURL *curl;
    const watcher *watch;
    char hub[URL_BYTES];
    address hub_address;
    strbuf authorization; /* a header line; empty without a token */
    char detail[CURL_ERROR_SIZE];
    bool was_answered; /* by any server; until then, a failure to connect means no network or a wrong address
                        */
    int n_waits;       /* since the last progress */
};

/* One request and its reply; a redirect starts another. */
typedef struct exchange {
    http_client *client;
    const http_request *request;
    http_reply *reply;
    char location[URL_BYTES];
    bool has_etag, has_bad_token, begun;
    wyrm_status status; /* of the callbacks */
    wyrm_error *err;
} exchange;

/* False unless `text` is an http or https URL. Free `a->url` either way. */
static bool address_parse(const char *text, address *a) {
    static const CURLUPart wanted[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT, CURLUPART_PATH};
    char *parts[COUNT_OF(wanted)] = {0};
    a->url = curl_url();
    bool ok = a->url && curl_url_set(a->url, CURLUPART_URL, text, 0) == CURLUE_OK;
    for (size_t i = 0; ok && i < COUNT_OF(wanted); i++)
        ok = curl_url_get(a->url, wanted[i], &parts[i], CURLU_DEFAULT_PORT) == CURLUE_OK;
    ok = ok && (strcmp(parts[0], "http") == 0 || strcmp(parts[0], "https") == 0) &&
         snprintf(a->origin, sizeof a->origin, "%s://%s:%s", parts[0], parts[1], parts[2]) <
             (int)sizeof a->origin;
    if (ok && (strcmp(parts[2], "443") == 0 || strcmp(parts[2], "80") == 0))
        snprintf(a->shown, sizeof a->shown, "%s://%.200s%.180s", parts[0], parts[1], parts[3]);
    else if (ok)
        snprintf(a->shown, sizeof a->shown, "%s%.180s", a->origin, parts[3]);
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        curl_free(parts[i]);
    return ok;
}

static bool is_printable(str s) {
    for (size_t i = 0; i < s.len; i++)
        if ((unsigned char)s.ptr[i] < ' ' || (unsigned char)s.ptr[i] > '~')
            return false;
    return true;
}

static str environment(const char *name) {
    const char *value = getenv(name);
    return str_trim(str_of(value ? value : ""));
}

static wyrm_status read_settings(http_client *client, wyrm_error *err) {
    str hub = environment("HF_ENDPOINT");
    if (!hub.len)
        hub = str_of("https://huggingface.co");
    while (hub.len && hub.ptr[hub.len - 1] == '/')
        hub.len--;
    snprintf(client->hub, sizeof client->hub, "%.*s", (int)MIN(hub.len, URL_BYTES / 2), hub.ptr);
    if (!address_parse(client->hub, &client->hub_address))
        return FAIL(err, WYRM_ERR_IO, "HF_ENDPOINT is not an http:// or https:// address; mend or unset it");
    const str token = environment("HF_TOKEN");
    if (!is_printable(token))
        return FAIL(err, WYRM_ERR_IO, "HF_TOKEN holds characters that no token has; copy it again");
    if (token.len)
        strbuf_printf(&client->authorization, "Authorization: Bearer %.*s", (int)token.len, token.ptr);
    return client->authorization.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

/* The value of a header line if it has this name; or else NULL. */
static const char *header_value(const char *line, const char *name) {
    const size_t len = strlen(name);
    if (strncasecmp(line, name, len) != 0 || line[len] != ':')
        return NULL;
    return line + len + 1 + strspn(line + len + 1, " \t");
}

/* Skips `before` and reads a number. Gives -1, now and from then on, if they are not there. */
static int64_t read_number(const char **cursor, const char *before) {
    const size_t len = strlen(before);
    if (!*cursor || strncmp(*cursor, before, len) != 0 || !isdigit((unsigned char)(*cursor)[len])) {
        *cursor = NULL;
        return -1;
    }
    char *end;
    const int64_t number = strtoll(*cursor + len, &end, 10);
    *cursor = end;
    return number;
}

static void set_validator(http_reply *reply, const char *value) {
    if (strlen(value) < sizeof reply->validator && is_printable(str_of(value)))
        memcpy(reply->validator, value, strlen(value) + 1);
}

/* From `<URL>; rel="next"`. */
static void set_next_page(http_reply *reply, const char *links) {
    const char *end = strstr(links, ">; rel=\"next\"");
    const char *start = end ? memrchr(links, '<', (size_t)(end - links)) : NULL;
    if (start)
        snprintf(reply->next_page, sizeof reply->next_page, "%.*s", (int)(end - start - 1), start + 1);
}

/* From `"api";r=0;t=55`: requests that remain, and seconds until there are more. Every reply may have it. */
static void set_retry_after(http_reply *reply, const char *limit) {
    const char *remaining = strstr(limit, "r="), *seconds = remaining ? strstr(remaining, "t=") : NULL;
    if (reply->code == 429 && seconds && read_number(&remaining, "r=") == 0)
        reply->retry_after = read_number(&seconds, "t=");
}

static size_t on_header(char *bytes, size_t one, size_t size, void *user) {
    exchange *x = user;
    http_reply *reply = x->reply;
    const str text = str_trim((str){bytes, one * size});
    char line[URL_BYTES];
    snprintf(line, sizeof line, "%.*s", (int)text.len, text.ptr);
    const char *value;
    if (strncmp(line, "HTTP/", 5) == 0) {
        value = strchr(line, ' ');
        *reply = (http_reply){.code = read_number(&value, " "), .total = -1, .checksum = reply->checksum};
        reply->start = reply->code == 206 ? -1 : 0;
        x->has_etag = false;
    } else if ((value = header_value(line, "Content-Length")) && reply->code == 200) {
        reply->total = read_number(&value, "");
    } else if ((value = header_value(line, "Content-Range")) && reply->code == 206) {
        reply->start = read_number(&value, "bytes ");
        read_number(&value, "-");
        reply->total = read_number(&value, "/");
    } else if ((value = header_value(line, "ETag")) && strncmp(value, "W/", 2) != 0) {
        set_validator(reply, value);
        x->has_etag = true;
    } else if ((value = header_value(line, "Last-Modified")) && !x->has_etag) {
        set_validator(reply, value);
    } else if ((value = header_value(line, "X-Linked-ETag")) && !sha256_known(&reply->checksum)) {
        value += *value == '"';
        reply->checksum = sha256_parse((str){value, strcspn(value, "\"")});
    } else if ((value = header_value(line, "Location"))) {
        memcpy(x->location, value, strlen(value) + 1);
    } else if ((value = header_value(line, "Link"))) {
        set_next_page(reply, value);
    } else if ((value = header_value(line, "RateLimit"))) {
        set_retry_after(reply, value);
    } else if ((value = header_value(line, "X-Error-Message"))) {
        x->has_bad_token = strstr(value, "Invalid credentials") != NULL;
    }
    return one * size;
}

static bool is_success(long code) {
    return code == 200 || code == 206;
}

static wyrm_status begin_once(exchange *x) {
    const bool is_first = !x->begun;
    x->begun = true;
    return is_first && x->request->begin ? x->request->begin(x->request->user, x->reply, x->err) : WYRM_OK;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *user) {
    exchange *x = user;
    if (!is_success(x->reply->code))
        return 0; /* the page of an error or a redirect is of no use, and may be endless */
    x->status = begin_once(x);
    if (x->status == WYRM_OK)
        x->status = x->request->body(x->request->user, (str){bytes, one * size}, x->err);
    return x->status == WYRM_OK ? one * size : 0;
}

static int on_tick(void *user, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    exchange *x = user;
    if (x->status == WYRM_OK)
        x->status = watcher_report(x->client->watch, NULL, 0, 0, x->err);
    return x->status != WYRM_OK;
}

static wyrm_status configure(http_client *client, wyrm_error *err) {
    CURL *curl = client->curl = curl_easy_init();
    char agent[64];
    snprintf(agent, sizeof agent, "wyrm/%s", wyrm_version());
    /* The curl program honours these two; the library leaves that to us. */
    const char *roots = getenv("CURL_CA_BUNDLE");
    if (!roots || !*roots)
        roots = getenv("SSL_CERT_FILE");
    if (!curl || curl_easy_setopt(curl, CURLOPT_USERAGENT, agent) ||
        (roots && *roots && curl_easy_setopt(curl, CURLOPT_CAINFO, roots)))
        return FAIL_MEMORY(err);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->detail);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    return WYRM_OK;
}

wyrm_status http_open(const watcher *watch, http_client **client, wyrm_error *err) {
    *client = calloc(1, sizeof **client);
    if (!*client)
        return FAIL_MEMORY(err);
    (*client)->watch = watch;
    TRY(configure(*client, err));
    return read_settings(*client, err);
}

void http_close(http_client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_url_cleanup(client->hub_address.url);
    strbuf_free(&client->authorization);
    free(client);
}

const char *http_hub(const http_client *client) {
    return client->hub;
}

static bool is_hub(const http_client *client, const address *a) {
    return strcasecmp(a->origin, client->hub_address.origin) == 0;
}

static bool add_header(struct curl_slist **headers, const char *line) {
    struct curl_slist *longer = curl_slist_append(*headers, line);
    *headers = longer ? longer : *headers;
    return longer != NULL;
}

static bool list_headers(const exchange *x, const address *to, struct curl_slist **headers) {
    const http_request *request = x->request;
    char range[64], condition[VALIDATOR_BYTES + 16];
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-", request->offset);
    const bool has_condition = request->offset && request->if_range && *request->if_range;
    snprintf(condition, sizeof condition, "If-Range: %s", has_condition ? request->if_range : "");
    const bool has_token = x->client->authorization.len && is_hub(x->client, to);
    return (!request->offset || add_header(headers, range)) &&
           (!has_condition || add_header(headers, condition)) &&
           (!has_token || add_header(headers, x->client->authorization.data));
}

static CURLcode perform(exchange *x, const address *to) {
    CURL *curl = x->client->curl;
    struct curl_slist *headers = NULL;
    CURLcode result = CURLE_OUT_OF_MEMORY;
    if (list_headers(x, to, &headers)) {
        curl_easy_setopt(curl, CURLOPT_CURLU, to->url); /* the very address that was judged */
        curl_easy_setopt(curl, x->request->body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, x);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, x);
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, x);
        result = curl_easy_perform(curl);
    }
    curl_slist_free_all(headers);
    return result;
}

static wyrm_status explain_refusal(const exchange *x, const address *to) {
    const long code = x->reply->code;
    const char *meaning = "is not available", *remedy = "check the address";
    char later[64];
    curl_off_t retry_after = 0;
    curl_easy_getinfo(x->client->curl, CURLINFO_RETRY_AFTER, &retry_after);
    x->reply->retry_after = MAX(x->reply->retry_after, MAX(retry_after, 0));
    x->reply->transient = (code >= 500 && code != 501) || code == 408 || code == 429;
    if (code == 401 || code == 403) {
        meaning = "was refused";
        if (is_hub(x->client, to))
            remedy = !x->client->authorization.len
                         ? "check the name, set HF_TOKEN if the model is gated or private"
                     : x->has_bad_token
                         ? "HF_TOKEN is wrong or has expired, so renew or unset it"
                         : "check the name, and that the account of HF_TOKEN has been granted this model";
    } else if (code == 404 || code == 410) {
        meaning = "was not found";
        remedy = "check the name";
    } else if (x->reply->retry_after > MAX_RETRY_AFTER) {
        snprintf(later, sizeof later, "try again in %" PRId64 " minutes",
                 (x->reply->retry_after - 1) / 60 + 1);
        remedy = later;
    } else if (x->reply->transient) {
        remedy = "try again later";
    }
    return FAIL(x->err, WYRM_ERR_IO, "%s %s (HTTP %ld); %s, " USE_A_FILE, to->shown, meaning, code, remedy);
}

/* A redirect counts as success. */
static wyrm_status send_to(exchange *x, const address *to) {
    const CURLcode result = perform(x, to);
    const long code = x->reply->code;
    x->client->was_answered |= code > 0;
    TRY(x->status);
    if (result == CURLE_OUT_OF_MEMORY)
        return FAIL_MEMORY(x->err);
    if (code >= 300 && code < 400 && *x->location)
        return WYRM_OK;
    if (code >= 200 && !is_success(code))
        return explain_refusal(x, to);
    if (result == CURLE_OK)
        return begin_once(x);
    const char *detail = *x->client->detail ? x->client->detail : curl_easy_strerror(result);
    x->reply->transient = result != CURLE_PEER_FAILED_VERIFICATION;
    if (is_success(code) || x->request->offset > 0)
        return FAIL(x->err, WYRM_ERR_IO, "the download of %s broke off (%s); repeat the command to resume",
                    to->shown, detail);
    return FAIL(x->err, WYRM_ERR_IO, "cannot reach %s (%s); check the network, " USE_A_FILE, to->shown,
                detail);
}

/* Moves `a` to where a Location header points, which may be relative. */
static wyrm_status follow(address *a, const char *location, wyrm_error *err) {
    const address from = *a;
    char *target = NULL;
    a->url = NULL;
    const bool ok = curl_url_set(from.url, CURLUPART_URL, location, 0) == CURLUE_OK &&
                    curl_url_get(from.url, CURLUPART_URL, &target, 0) == CURLUE_OK &&
                    address_parse(target, a);
    curl_free(target);
    curl_url_cleanup(from.url);
    if (!ok || (strncmp(from.origin, "https:", 6) == 0 && strncmp(a->origin, "https:", 6) != 0))
        return FAIL(err, WYRM_ERR_IO, "%s redirects to an unsafe or invalid address; try another source",
                    from.shown);
    return WYRM_OK;
}

static wyrm_status send_following(http_client *client, const http_request *request, address *to,
                                  http_reply *reply, wyrm_error *err) {
    if (!address_parse(request->url, to))
        return FAIL(err, WYRM_ERR_ARGUMENT, "that is not a valid http:// or https:// URL; check the address");
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        exchange x = {.client = client, .request = request, .reply = reply, .err = err};
        reply->code = 0;
        TRY(send_to(&x, to));
        if (is_success(reply->code))
            return WYRM_OK;
        TRY(follow(to, x.location, err));
    }
    return FAIL(err, WYRM_ERR_IO, "%s redirects without end; try another source", to->shown);
}

wyrm_status http_send(http_client *client, const http_request *request, http_reply *reply, wyrm_error *err) {
    *reply = (http_reply){0};
    address to = {0};
    const wyrm_status status = send_following(client, request, &to, reply, err);
    curl_easy_setopt(client->curl, CURLOPT_CURLU, NULL);
    curl_url_cleanup(to.url);
    return status;
}

void http_note_progress(http_client *client) {
    client->n_waits = 0;
}

bool http_wait_to_retry(http_client *client, const http_reply *reply, wyrm_status *status, wyrm_error *err) {
    if (*status == WYRM_OK)
        http_note_progress(client);
    if (*status == WYRM_OK || !reply->transient || !client->was_answered ||
        reply->retry_after > MAX_RETRY_AFTER ||
        client->n_waits >= (is_success(reply->code) ? MAX_WAITS_IF_UP : MAX_WAITS))
        return false;
    /* The server's figure is rounded down. */
    const int seconds =
        reply->retry_after > 0 ? (int)reply->retry_after + 1 : MIN(1 << client->n_waits, MAX_WAIT_SECONDS);
    client->n_waits++;
    if (reply->code >= 400)
        LOG_INFO("the server answers HTTP %ld; trying again in %d s", reply->code, seconds);
    else
        LOG_INFO("the download stopped; trying again in %d s", seconds);
    for (int tenths = 0; tenths < 10 * seconds; tenths++) {
        if (watcher_report(client->watch, NULL, 0, 0, err) != WYRM_OK) {
            *status = WYRM_ERR_CANCELLED;
            return false;
        }
        nanosleep(&(struct timespec){.tv_nsec = SECOND_NS / 10}, NULL);
    }
    return true;
}

static wyrm_status append_text(void *user, str bytes, wyrm_error *err) {
    strbuf *text = user;
    if (text->len + bytes.len > MAX_TEXT_BYTES)
        return FAIL(err, WYRM_ERR_FORMAT, "the server sent a document of over 64 MiB; try another source");
    strbuf_append(text, bytes.ptr, bytes.len);
    return text->failed ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status http_get_text(http_client *client, const char *url, strbuf *text, http_reply *reply,
                          wyrm_error *err) {
    const size_t len = text->len;
    wyrm_status status;
    do {
        strbuf_truncate(text, len);
        status =
            http_send(client, &(http_request){.url = url, .body = append_text, .user = text}, reply, err);
    } while (http_wait_to_retry(client, reply, &status, err));
    return status;
}

#include "server/images.h"

#include "base/log.h"
#include "base/util.h"
#include "server/fields.h"

#include <openssl/evp.h>
#include <stdlib.h>

static bool is_data_url(str text) {
    return text.len > 5 && memcmp(text.ptr, "data:", 5) == 0;
}

wyrm_status base64_read(str text, char **bytes, size_t *size, wyrm_error *err) {
    const char *comma = is_data_url(text) ? memchr(text.ptr, ',', text.len) : NULL;
    const str encoded = comma ? (str){comma + 1, (size_t)(text.ptr + text.len - comma - 1)} : text;
    uint8_t *decoded = malloc(DIV_UP(encoded.len, 4) * 3 + 1);
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    const wyrm_status status = decoded && decoder ? WYRM_OK : FAIL_MEMORY(err);
    int len = 0, last = 0;
    if (status == WYRM_OK)
        EVP_DecodeInit(decoder);
    const bool valid =
        status == WYRM_OK &&
        EVP_DecodeUpdate(decoder, decoded, &len, (const uint8_t *)encoded.ptr, (int)encoded.len) >= 0 &&
        EVP_DecodeFinal(decoder, decoded + len, &last) == 1;
    EVP_ENCODE_CTX_free(decoder);
    *size = valid ? (size_t)len + (size_t)last : 0;
    *bytes = valid ? (char *)decoded : NULL;
    if (valid)
        decoded[*size] = '\0';
    else
        free(decoded);
    return status;
}

json_t *image_part_with_url(json_t *url) {
    return json_pack("{s:s, s:{s:O?}}", "type", "image_url", "image_url", "url", url);
}

json_t *image_part(str file) {
    const char *type = *file.ptr == 'R' ? "webp" : *file.ptr == '\x89' ? "png" : "jpeg";
    char *url = malloc(32 + DIV_UP(file.len, 3) * 4);
    if (!url)
        return NULL;
    const int head = snprintf(url, 32, "data:image/%s;base64,", type);
    EVP_EncodeBlock((uint8_t *)url + head, (const uint8_t *)file.ptr, (int)file.len);
    json_t *text = json_string(url), *part = text ? image_part_with_url(text) : NULL;
    json_decref(text);
    free(url);
    return part;
}

str image_part_url(const json_t *part) {
    const json_t *url = json_member(part, "image_url");
    if (!field_is(part, "type", "image_url"))
        return (str){0};
    return json_is_object(url) ? json_member_str(url, "url") : json_str(url);
}

static wyrm_status add_image(const wyrm_chat *chat, str url, image_list *images, wyrm_error *err) {
    if (!wyrm_chat_describe(chat)->takes_images)
        return FAIL(err, WYRM_ERR_ARGUMENT, "this model reads only text; give its projector with --mmproj");
    char *file;
    size_t size;
    TRY(base64_read(url, &file, &size, err));
    if (!file)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "it is not base64, and wyrm fetches no URL and opens no path for a client; send the file "
                    "itself, as in data:image/png;base64,...");
    const wyrm_status status = wyrm_image_check((wyrm_image){file, size}, err);
    if (status == WYRM_OK)
        images->items[images->count++] = (wyrm_image){file, size};
    else
        free(file);
    return status;
}

static wyrm_status take_part(const wyrm_chat *chat, json_t *part, bool is_new, image_list *images,
                             json_t **parts, wyrm_error *err) {
    const str url = image_part_url(part);
    if (!url.ptr) {
        json_push(parts, json_incref(part));
        return WYRM_OK;
    }
    if (images->count == WYRM_MAX_IMAGES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there are over %d images; send fewer", WYRM_MAX_IMAGES);
    wyrm_error why;
    const wyrm_status status = add_image(chat, url, images, &why);
    if (status == WYRM_OK) {
        json_push(parts, json_pack("{s:s}", "type", "image"));
        return WYRM_OK;
    }
    if (is_new || status == WYRM_ERR_MEMORY)
        return FAIL(err, status, "image %zu: %s", images->count + 1, why.message);
    char note[sizeof why.message + 32];
    snprintf(note, sizeof note, "[image omitted: %.*s]", (int)strcspn(why.message, ";"), why.message);
    LOG_WARNING("a message has %s", note);
    json_push(parts, json_pack("{s:s, s:o}", "type", "text", "text", json_text(str_of(note))));
    return WYRM_OK;
}

static wyrm_status take_message(const wyrm_chat *chat, json_t *message, bool is_new, image_list *images,
                                json_t **messages, wyrm_error *err) {
    const json_t *content = json_member(message, "content");
    if (!json_is_array(content)) {
        json_push(messages, json_incref(message));
        return WYRM_OK;
    }
    json_t *parts = json_array(), *copy = json_clone(message);
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; status == WYRM_OK && i < json_array_size(content); i++)
        status = take_part(chat, json_array_get(content, i), is_new, images, &parts, err);
    json_put(&copy, "content", parts);
    json_push(messages, copy);
    return status;
}

wyrm_status images_extract(const wyrm_chat *chat, json_t *body, image_list *images, wyrm_error *err) {
    const json_t *given = json_member(body, "messages");
    const size_t count = json_array_size(given);
    if (count == 0)
        return WYRM_OK;
    size_t first_new = count - 1; /* a last message of the assistant's is one to continue */
    while (first_new > 0 && !field_is(json_array_get(given, first_new - 1), "role", "assistant"))
        first_new--;
    json_t *messages = json_array();
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; status == WYRM_OK && i < count; i++) {
        json_t *message = json_array_get(given, i);
        status = take_message(chat, message, i >= first_new && field_is(message, "role", "user"), images,
                              &messages, err);
    }
    return json_object_set_new(body, "messages", messages) == 0 || status != WYRM_OK ? status
                                                                                     : FAIL_MEMORY(err);
}

void image_list_free(image_list *images) {
    for (; images->count; images->count--)
        free((void *)images->items[images->count - 1].file);
}

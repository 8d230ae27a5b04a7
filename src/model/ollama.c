/* Ollama's own converter spells some keys and tensors otherwise than llama.cpp's, and leaves out others that
 * its engine has built in. Such a file is sound, and downloading it again would not help. */
#include "model/loader.h"

#include "base/util.h"

static bool is_ollamas(const loader *l) {
    static const char *const keys[] = {"vision.block_count", "mm.tokens_per_image", "rope.global.freq_base",
                                       "ssm.v_head_reordered", "rope.mrope_interleaved"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (find_key(l, keys[i]))
            return true;
    return gguf_find(l->file, "tokenizer.ggml.add_padding_token") ||
           gguf_find_tensor(l->file, "blk.0.ssm_dt");
}

/* These would load, and then run with the wrong RoPE or the wrong tokenizer. */
static bool would_be_misread(const loader *l) {
    str tokenizer = {0};
    gguf_get_string(l->file, "tokenizer.ggml.model", &tokenizer, NULL);
    return (find_key(l, "rope.global.freq_base") && !find_key(l, "rope.freq_base")) ||
           (strcmp(l->tower->architecture, "gemma4") == 0 && str_is(tokenizer, "llama"));
}

void refuse_ollamas_layout(loader *l) {
    if (is_ollamas(l) && (l->status == WYRM_ERR_FORMAT || (l->status == WYRM_OK && would_be_misread(l))))
        l->status = FAIL(l->err, WYRM_ERR_UNSUPPORTED,
                         "'%s' is in Ollama's own layout for %s, which wyrm cannot read; get the model with "
                         "'wyrm pull' instead",
                         l->file->path, l->tower->architecture);
}

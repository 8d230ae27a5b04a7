/* Gemma 4: sliding and global layers with heads of different sizes, later layers that read earlier layers'
 * caches, and either per-layer embeddings (E2B, E4B) or experts beside the dense feed-forward (26B). */
#include "model/transformer.h"

#include <math.h>

enum { GLOBAL_ROPE, SLIDING_ROPE };

static void read_layer_embeddings(loader *l) {
    description *d = l->d;
    layer_embeddings *e = &d->per_layer;
    e->width = key_count(l, "embedding_length_per_layer_input", 0);
    if (e->width == 0)
        return;
    refuse_if(l, e->width % 16 != 0, "per-layer embeddings whose width is not a multiple of 16");
    const int all = size_product(l, e->width, d->n_layers);
    e->table = read_projection(l, "per_layer_token_embd", all, d->embedding.rows).weight;
    e->from_input = read_projection(l, "per_layer_model_proj", d->width, all);
    e->norm = read_vector(l, "per_layer_proj_norm.weight", e->width);
}

/* The last layer with a cache that has the same window. */
static void share_cache(loader *l, attention_part *a, int n_cached) {
    int source = n_cached - 1;
    while (source >= 0 && l->d->layers[source].attention.window != a->window)
        source--;
    expect(l,
           source >= 0 && l->d->layers[source].attention.kv_heads == a->kv_heads &&
               l->d->layers[source].attention.head_size == a->head_size,
           "a layer shares a cache that does not exist");
    a->cache_layer = source;
}

static void read_parallel_experts(loader *l, layer *y) {
    const int width = l->d->width;
    experts_part *e = &y->experts;
    read_experts(l, y, "pre_ffw_norm_2.weight", 0);
    e->dense_post_norm = read_vector(l, "post_ffw_norm_1.weight", width);
    e->post_norm = read_vector(l, "post_ffw_norm_2.weight", width);
    const float *scale = read_vector(l, "ffn_gate_inp.scale", width);
    float *router_norm = loader_alloc(l, (size_t)width, sizeof *router_norm);
    for (int i = 0; router_norm && i < width; i++)
        router_norm[i] = scale[i] / sqrtf((float)width);
    e->router_norm = router_norm;
}

void describe_gemma4(loader *l) {
    description *d = l->d;
    read_outline(l, "output_norm.weight");
    read_layer_embeddings(l);
    const int global_size = read_usual_head_size(l);
    const int sliding_size = read_head_size(l, "attention.key_length_swa", "attention.value_length_swa");
    const int window = key_size(l, "attention.sliding_window", REQUIRED);
    const int n_cached = d->n_layers - key_count(l, "attention.shared_kv_layers", 0);
    d->embedding_scale = sqrtf((float)d->width);
    d->activation = ACTIVATION_GELU;
    d->pairing = ROPE_HALVES;
    d->ropes[GLOBAL_ROPE] = read_rope(l, global_size);
    d->ropes[SLIDING_ROPE] =
        plain_rope(l, sliding_size, key_size(l, "rope.dimension_count_swa", sliding_size),
                   key_float(l, "rope.freq_base_swa", 10000));

    for (layer *y; (y = next_layer(l));) {
        attention_part *a = &y->attention;
        const bool slides = key_count(l, "attention.sliding_window_pattern", REQUIRED);
        const bool shares = l->index >= n_cached;
        read_attention(l, y,
                       (attention_form){.head_size = slides ? sliding_size : global_size,
                                        .qk_norm = true,
                                        .queries_only = shares,
                                        .optional_values = true});
        a->window = slides ? window : 0;
        a->rope = slides ? SLIDING_ROPE : GLOBAL_ROPE;
        a->scale = 1;
        a->v_norm = true;
        if (shares)
            share_cache(l, a, n_cached);
        y->mixer_post_norm = read_vector(l, "post_attention_norm.weight", d->width);

        read_dense_ffn(l, y, "ffn_norm.weight");
        if (has_tensor(l, "ffn_gate_inp.weight"))
            read_parallel_experts(l, y);
        y->ffn_post_norm = read_vector(l, "post_ffw_norm.weight", d->width);

        if (d->per_layer.width) {
            y->embed_gate = read_projection(l, "inp_gate", d->width, d->per_layer.width);
            y->embed_out = read_projection(l, "proj", d->per_layer.width, d->width);
            y->embed_post_norm = read_vector(l, "post_norm.weight", d->width);
        }
        const float *output_scale = read_optional_vector(l, "layer_output_scale.weight", 1);
        if (output_scale)
            y->output_scale = *output_scale;
    }
}

/* Gemma 4: sliding and global layers with heads of different sizes, later layers that read earlier layers'
 * caches, and either per-layer embeddings (E2B, E4B) or experts, one of them shared (26B). */
#include "model/predictor.h"
#include "model/transformer.h"

#include <math.h>

enum { GLOBAL_ROPE, SLIDING_ROPE };

static void read_layer_embeddings(loader *l) {
    tower *t = l->tower;
    layer_embeddings *e = &t->per_layer;
    e->width = key_count(l, "embedding_length_per_layer_input", 0);
    if (e->width == 0)
        return;
    refuse_if(l, e->width % 16 != 0, "per-layer embeddings whose width is not a multiple of 16");
    const int all = size_product(l, e->width, t->n_layers);
    e->table = read_projection(l, "per_layer_token_embd", all, t->embedding.rows).weight;
    e->from_input = read_projection(l, "per_layer_model_proj", t->width, all);
    e->norm = (norm){NORM_RMS, read_vector(l, "per_layer_proj_norm.weight", e->width), .eps = l->eps};
}

/* The last cache before block `end` that has the same window, if `a` can read it. */
static const attention_part *cache_for(const attention_part *a, const tower *t, int end) {
    const attention_part *source = NULL;
    for (const block *b = t->blocks; b < t->blocks + end; b++)
        if (block_owns_cache(b) && b->attention.window == a->window)
            source = &b->attention;
    return source && source->kv_heads == a->kv_heads && source->head_size == a->head_size ? source : NULL;
}

/* In the assistant of a `model`, the first layer of each kind holds a copy of that model's cache. */
static void share_cache(loader *l, attention_part *a, const tower *model) {
    const attention_part *source = cache_for(a, l->tower, l->tower->n_blocks - 1);
    if (model)
        expect_match(l, cache_for(a, model, model->n_blocks));
    else
        expect(l, source, "a layer shares a cache that does not exist");
    if (source)
        a->cache_layer = source->cache_layer;
}

/* The shared expert has the tensors of a dense feed-forward. */
static block *add_shared_and_routed_experts(loader *l) {
    const int width = l->tower->width;
    block *b = add_experts(l, "pre_ffw_norm_2.weight", 0);
    experts_part *e = &b->experts;
    e->shared_before = read_norm(l, "ffn_norm.weight");
    e->shared = read_glu(l);
    e->shared_after = read_norm(l, "post_ffw_norm_1.weight");
    e->routed_after = read_norm(l, "post_ffw_norm_2.weight");
    const float *scale = read_vector(l, "ffn_gate_inp.scale", width);
    float *router_norm = loader_alloc(l, (size_t)width, sizeof *router_norm);
    for (int i = 0; router_norm && i < width; i++)
        router_norm[i] = scale[i] / sqrtf((float)width);
    e->router_norm.weight = router_norm;
    return b;
}

static void read_layers(loader *l, const tower *model) {
    tower *t = l->tower;
    const int global_size = read_usual_head_size(l);
    const int sliding_size = read_head_size(l, "attention.key_length_swa", "attention.value_length_swa");
    const int window = key_size(l, "attention.sliding_window", REQUIRED);
    const int n_cached = model ? 0 : t->n_layers - key_count(l, "attention.shared_kv_layers", 0);
    l->activation = ACTIVATION_GELU;
    t->pairing = ROPE_HALVES;
    t->ropes[GLOBAL_ROPE] = read_rope(l, global_size);
    t->ropes[SLIDING_ROPE] =
        plain_rope(l, sliding_size, key_size(l, "rope.dimension_count_swa", sliding_size),
                   key_float(l, "rope.freq_base_swa", 10000));

    while (next_layer(l)) {
        const bool slides = key_count(l, "attention.sliding_window_pattern", REQUIRED);
        const bool shares = l->layer >= n_cached;
        block *b = add_attention(l, (attention_form){.head_size = slides ? sliding_size : global_size,
                                                     .qk_norm = true,
                                                     .queries_only = shares,
                                                     .optional_values = true});
        attention_part *a = &b->attention;
        a->window = slides ? window : 0;
        a->rope = slides ? SLIDING_ROPE : GLOBAL_ROPE;
        a->scale = 1;
        a->v_norm = true;
        if (shares)
            share_cache(l, a, model);
        b->after = read_norm(l, "post_attention_norm.weight");

        b = has_tensor(l, "ffn_gate_inp.weight") ? add_shared_and_routed_experts(l)
                                                 : add_glu(l, "ffn_norm.weight");
        b->after = read_norm(l, "post_ffw_norm.weight");

        if (t->per_layer.width) {
            b = add_block(l, BLOCK_EMBEDDING_GATE, (norm){.kind = NORM_NONE});
            b->glu = (glu_part){.gate = read_projection(l, "inp_gate", t->width, t->per_layer.width),
                                .activation = l->activation};
            b->glu.down = read_projection(l, "proj", t->per_layer.width, t->width);
            b->after = read_norm(l, "post_norm.weight");
        }
        const float *output_scale = read_optional_vector(l, "layer_output_scale.weight", 1);
        if (output_scale)
            b->scale = *output_scale;
    }
}

void describe_gemma4(loader *l) {
    read_outline(l, "output_norm.weight");
    read_layer_embeddings(l);
    l->tower->embedding_scale = sqrtf((float)l->tower->width);
    read_layers(l, NULL);
}

/* The assistant. Its own table of embeddings serves only as its output matrix. */
void describe_gemma4_predictor(loader *l, const tower *model, predictor *p) {
    tower *t = l->tower;
    read_predictor_outline(l, model, key_size(l, "block_count", REQUIRED));
    expect_match(l, key_size(l, "embedding_length_out", REQUIRED) == model->width);
    p->borrows_caches = true;
    t->input = read_projection(l, "nextn.pre_projection", 2 * model->width, t->width);
    t->next_hidden = read_projection(l, "nextn.post_projection", t->width, model->width);
    t->output_norm = read_norm(l, "output_norm.weight");
    t->output = read_projection(l, "token_embd", t->width, model->embedding.rows);
    read_layers(l, model);
}

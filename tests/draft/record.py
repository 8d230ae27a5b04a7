"""Records the logits of the tiny prediction heads in transformers, so that the tests do not need it.

pip install torch transformers==5.17.0
PYTHONPATH=tests:tools python -m draft.record
"""

import re
from pathlib import Path

import numpy as np
from draft import drafters
from draft.drafters import GUESSES, LENGTHS
from models import tiny_models
from models.record import sketch
from models.tiny_models import HEAD, HEADS, HIDDEN, KV_HEADS, PROMPT_TOKENS, VOCABULARY, WIDTH, WINDOW

RECORDED = Path(__file__).with_name("recorded.npz")

# The parts of a GGUF tensor's name, and what transformers calls them.
NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "attn_norm": "input_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    "blk": "layers",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "per_layer_token_embd": "embed_tokens_per_layer",
    "per_layer_model_proj": "per_layer_model_projection",
    "per_layer_proj_norm": "per_layer_projection_norm",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_out": "linear_attn.out_proj",
    "ssm_norm": "linear_attn.norm",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt": "linear_attn.dt_bias",
}
SIZES = {
    "vocab_size": VOCABULARY,
    "intermediate_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD,
    "rms_norm_eps": 1e-3,
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"]),
}


def renamed(tensors):
    import torch

    def name_of(name):
        name = ".".join(NAMES.get(part, part) for part in name.split("."))
        return name.replace("layer_output_scale.weight", "layer_scalar").replace("dt_bias.bias", "dt_bias")

    return {
        name_of(name): torch.tensor(data) for name, data in tensors.items() if name != "rope_freqs.weight"
    }


def gemma4_config(m, **more):
    import transformers

    slides = m.keys[f"{m.arch}.attention.sliding_window_pattern"]
    config = transformers.Gemma4TextConfig(
        hidden_size=m.width,
        num_hidden_layers=m.layers,
        layer_types=["sliding_attention" if s else "full_attention" for s in slides],
        sliding_window=WINDOW,
        num_kv_shared_layers=m.keys[f"{m.arch}.attention.shared_kv_layers"],
        per_layer_config={
            i: {"head_dim": 2 * HEAD, "num_key_value_heads": 1} for i, s in enumerate(slides) if not s
        },
        rope_parameters={
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": 500.0,
                "partial_rotary_factor": 0.25,
            },
        },
        **SIZES,
        **more,
    )
    return config, renamed({name: data for name, (data, _) in m.tensors.items()})


def gemma4_guesses():
    import torch
    import transformers

    per_layer = {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCABULARY}
    config, weights = gemma4_config(tiny_models.build("gemma4"), use_double_wide_mlp=True, **per_layer)
    model = transformers.Gemma4TextModel(config).eval()
    model.load_state_dict(weights)
    config, weights = gemma4_config(drafters.assistant(), **dict.fromkeys(per_layer, 0))
    head = transformers.Gemma4AssistantForCausalLM(
        transformers.Gemma4AssistantConfig(text_config=config, backbone_hidden_size=WIDTH)
    ).eval()
    weights = {f"model.{name}".replace("model.nextn.", ""): data for name, data in weights.items()}
    head.load_state_dict(weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})

    tokens = torch.tensor([PROMPT_TOKENS])
    for length in LENGTHS:
        # The model's last step is one token, as in generation, which decides what its sliding layers hand on.
        before = model(tokens[:, : length - 2], use_cache=True).past_key_values if length > 2 else None
        result = model(
            tokens[:, length - 2 : length - 1], past_key_values=before, return_shared_kv_states=True
        )
        hidden = result.last_hidden_state
        for at in range(length - 1, length - 1 + GUESSES):
            guess = head(
                inputs_embeds=torch.cat([model.embed_tokens(tokens[:, at : at + 1]), hidden], dim=-1),
                position_ids=torch.tensor([[length - 1]]),
                shared_kv_states=result.shared_kv_states,
            )
            hidden = guess.last_hidden_state
            yield guess.logits[0, 0].numpy()


def qwen35_as_trained(name, data):
    """Undoes what converting to GGUF does to the norms, the decays and the order of value heads."""
    axis = int("ssm_out" in name)
    if re.search(r"attn_qkv|attn_gate|ssm_(?!norm)", name):
        keys, values = np.split(data, [2 * 2 * 32 if re.search("qkv|conv", name) else 0], axis)
        heads = np.split(values, 4, axis)
        data = np.concatenate([keys, heads[0], heads[2], heads[1], heads[3]], axis)
    if name.endswith("norm.weight") and "ssm_norm" not in name:
        return data - 1
    return np.log(-data) if name.endswith("ssm_a") else data[:, None] if "conv" in name else data


def qwen35_guesses():
    import torch
    import transformers
    from transformers.modeling_layers import MtpLayer
    from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5DecoderLayer, Qwen3_5RMSNorm

    m = drafters.qwen35_with_head()
    weights = renamed({name: qwen35_as_trained(name, data) for name, (data, _) in m.tensors.items()})
    config = transformers.Qwen3_5TextConfig(
        hidden_size=WIDTH,
        num_hidden_layers=4,
        full_attention_interval=3,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 500.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [3, 3, 2],
        },
        **SIZES,
    )
    model = transformers.Qwen3_5TextModel(config).eval()
    model.load_state_dict({name: data for name, data in weights.items() if not name.startswith("layers.4.")})
    head = MtpLayer(
        config, Qwen3_5DecoderLayer, lambda width, eps: Qwen3_5RMSNorm(width, eps), layer_idx=2
    ).eval()
    head.load_state_dict(
        {
            name.replace("layers.4.nextn.", "")
            .replace("layers.4", "mtp_block")
            .replace("shared_head", "post"): data
            for name, data in weights.items()
            if name.startswith("layers.4.")
        }
    )

    tokens = torch.tensor([PROMPT_TOKENS])
    for length in LENGTHS:
        hidden = torch.cat(
            [torch.zeros(1, 1, WIDTH), model(tokens[:, : length - 1]).last_hidden_state], dim=1
        )
        for end in range(length, length + GUESSES):
            angles = model.rotary_emb(hidden, torch.arange(end).expand(3, 1, -1))
            causal = torch.full((end, end), -torch.inf).triu(1)[None, None]
            last = head(model.embed_tokens(tokens[:, :end]), hidden, angles, causal, None, None)[:, -1:]
            hidden = torch.cat([hidden, last], dim=1)
            yield (last[0, 0] @ model.embed_tokens.weight.T).numpy()


def main():
    import torch

    with torch.no_grad():
        rows = {"gemma4": list(gemma4_guesses()), "qwen35": list(qwen35_guesses())}
    np.savez_compressed(RECORDED, **{name: sketch(np.array(own)) for name, own in rows.items()})


if __name__ == "__main__":
    main()

target_sources(wyrm_engine PRIVATE history.c logprobs.c sampler.c select.c)

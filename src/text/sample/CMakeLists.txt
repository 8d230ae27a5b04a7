target_sources(wyrm_engine PRIVATE dry.c history.c logprobs.c sampler.c select.c truncate.c)

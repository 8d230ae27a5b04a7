target_sources(wyrm_engine PRIVATE costs.c draft.c drafter.c lengths.c ngrams.c)

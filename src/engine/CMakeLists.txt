target_sources(wyrm_engine PRIVATE start.c)

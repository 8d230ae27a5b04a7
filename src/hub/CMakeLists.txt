target_sources(wyrm_frontend PRIVATE catalog.c store.c)

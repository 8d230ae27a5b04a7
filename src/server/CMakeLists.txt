target_sources(wyrm_frontend PRIVATE json.c)

target_sources(wyrm_compute PRIVATE plan.c)

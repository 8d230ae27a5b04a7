target_sources(wyrm_compute PRIVATE ops.c ref.c)

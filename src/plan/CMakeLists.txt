target_sources(wyrm_compute PRIVATE layout.c plan.c planner.c rotate.c)

target_sources(wyrm_engine PRIVATE admit.c generate.c job.c loop.c scheduler.c slots.c step.c)

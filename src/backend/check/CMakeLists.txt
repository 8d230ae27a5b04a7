target_sources(wyrm_compute PRIVATE cases.c check.c fixture.c trial.c)

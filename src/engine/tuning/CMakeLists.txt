target_sources(wyrm_engine PRIVATE contender.c key.c race.c records.c sample.c speeds.c)

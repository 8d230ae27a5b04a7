target_sources(wyrm_engine PRIVATE contender.c kernels.c key.c race.c records.c sample.c search.c speeds.c
                                   summary.c tune.c)

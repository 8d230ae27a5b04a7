target_sources(wyrm_engine PRIVATE device_list.c start.c)
target_sources(wyrm_engine PRIVATE engine.c eval.c memory_plan.c model.c pages.c pipeline.c placement.c
                                   profile.c sequence.c)

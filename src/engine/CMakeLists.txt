target_sources(wyrm_engine PRIVATE device_list.c start.c trust.c)
target_sources(wyrm_engine PRIVATE engine.c eval.c model.c page_form.c pages.c profile.c sequence.c)
target_sources(wyrm_engine PRIVATE devices.c forecast.c lane.c memory_plan.c pipeline.c placement.c ranking.c
                                   recovery.c route.c)

target_sources(wyrm_engine PRIVATE doctor.c doctor_drivers.c report.c verify.c verify_model.c)
target_sources(wyrm_engine PRIVATE portable.c)
add_subdirectory(cache)
add_subdirectory(draft)
add_subdirectory(scheduler)
target_sources(wyrm_engine PRIVATE pacer.c power.c)
add_subdirectory(tuning)

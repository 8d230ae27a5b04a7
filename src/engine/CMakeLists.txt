target_sources(wyrm_engine PRIVATE device_list.c start.c trust.c tune.c)
target_sources(wyrm_engine PRIVATE engine.c eval.c memory_plan.c model.c pages.c pipeline.c placement.c
                                   profile.c sequence.c)

pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
target_link_libraries(wyrm_engine PUBLIC PkgConfig::JANSSON)
target_sources(wyrm_engine PRIVATE doctor.c doctor_drivers.c report.c verify.c verify_model.c)
target_sources(wyrm_engine PRIVATE portable.c)
add_subdirectory(cache)
add_subdirectory(scheduler)

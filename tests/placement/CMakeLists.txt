if(WYRM_KERNELS_ONLY)
  return()
endif()
# The linker puts these in place of the three devices and of the clock.
add_library(simulated OBJECT simulated_devices.c simulated_clock.c)
target_link_libraries(simulated PUBLIC wyrm_engine)
foreach(symbol backend_cpu backend_gpu backend_npu wyrm_prepare_device wyrm_model_open cores_allowed clock_gettime nanosleep
               pthread_cond_timedwait)
  target_link_options(simulated INTERFACE LINKER:--wrap=${symbol})
endforeach()

add_executable(wyrm_simulated ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(wyrm_simulated PRIVATE simulated wyrm_frontend)

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
add_executable(check_recovery check_recovery.c)
target_link_libraries(check_recovery PRIVATE simulated wyrm_engine PkgConfig::CMOCKA)
add_executable(check_routes check_routes.c)
target_link_libraries(check_routes PRIVATE simulated wyrm_engine PkgConfig::CMOCKA)
add_executable(check_takeover check_takeover.c ../cache/rig.c)
target_link_libraries(check_takeover PRIVATE simulated wyrm_engine PkgConfig::CMOCKA)
foreach(symbol wyrm_engine_rest lane_run portable_export_rows forecast_add_device malloc calloc realloc)
  target_link_options(check_takeover PRIVATE LINKER:--wrap=${symbol})
endforeach()

add_executable(hand_over hand_over.c)
target_link_libraries(hand_over PRIVATE wyrm_engine)

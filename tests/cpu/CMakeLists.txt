add_executable(cpu_ops ${PROJECT_SOURCE_DIR}/bench/cpu_ops.c)
target_link_libraries(cpu_ops PRIVATE wyrm_compute)

add_executable(check_cpu check_cpu.c)
target_link_libraries(check_cpu PRIVATE wyrm_compute)

if(NOT WYRM_KERNELS_ONLY)
  add_executable(cpu_depth ${PROJECT_SOURCE_DIR}/bench/cpu_depth.c)
  target_link_libraries(cpu_depth PRIVATE wyrm_engine)
endif()

add_executable(cpu_ops ${PROJECT_SOURCE_DIR}/bench/cpu_ops.c)
target_link_libraries(cpu_ops PRIVATE wyrm_compute)

add_executable(check_cpu check_cpu.c)
target_link_libraries(check_cpu PRIVATE wyrm_compute)

if(NOT WYRM_KERNELS_ONLY)
  foreach(name cpu_depth cpu_reads)
    add_executable(${name} ${PROJECT_SOURCE_DIR}/bench/${name}.c)
    target_link_libraries(${name} PRIVATE wyrm_engine)
  endforeach()
endif()

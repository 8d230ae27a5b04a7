if(WYRM_KERNELS_ONLY)
  return()
endif()
add_executable(text_driver driver.c)
target_link_libraries(text_driver PRIVATE wyrm_engine)
target_link_options(text_driver PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)

add_executable(bench_text EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/text.c)
target_link_libraries(bench_text PRIVATE wyrm_engine)

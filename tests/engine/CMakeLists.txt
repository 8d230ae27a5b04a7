if(WYRM_KERNELS_ONLY)
  return()
endif()
foreach(example chat describe generate)
  add_executable(example_${example} ${PROJECT_SOURCE_DIR}/examples/${example}.c)
  target_link_libraries(example_${example} PRIVATE wyrm_engine)
endforeach()

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
add_executable(check_engine check_engine.c)
target_link_libraries(check_engine PRIVATE wyrm_engine PkgConfig::CMOCKA)
target_link_options(check_engine PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=mmap)

add_executable(check_damage check_damage.c)
target_link_libraries(check_damage PRIVATE wyrm_engine PkgConfig::CMOCKA)

add_executable(check_host check_host.c)
target_link_libraries(check_host PRIVATE wyrm_engine PkgConfig::CMOCKA)

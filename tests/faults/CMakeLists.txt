if(WYRM_KERNELS_ONLY)
  return()
endif()
# A sanitizer allocates before it can run instrumented code, and objects to calls through another type.
set_source_files_properties(shim.c opencl_aside.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-builtin")

add_library(fault_shim MODULE shim.c)
add_executable(check_faults check_faults.c scenarios.c shim.c opencl_aside.c)
target_link_options(check_faults PRIVATE LINKER:--wrap=opencl_library_open,--wrap=opencl_library_function)
target_link_libraries(check_faults PRIVATE wyrm_engine)
set_target_properties(fault_shim check_faults PROPERTIES C_VISIBILITY_PRESET default)

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
add_executable(check_overflow check_overflow.c)
target_link_libraries(check_overflow PRIVATE wyrm_engine PkgConfig::CMOCKA)

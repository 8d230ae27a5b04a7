# PoCL with an Adreno's limits, built-ins and faults: see shim.h.
if(WYRM_KERNELS_ONLY)
  return()
endif()
add_library(adreno_shim MODULE limits.c compiler.c queue.c listing.c)
target_include_directories(adreno_shim PRIVATE ..)
target_compile_options(adreno_shim PRIVATE -Wno-missing-prototypes -Wno-unused-parameter)
target_link_libraries(adreno_shim PRIVATE phone_forward)
wyrm_embed(adreno_shim shim_builtins builtins.cl)

add_executable(check_once check_once.c)
target_link_libraries(check_once PRIVATE wyrm_compute)
add_executable(take_steps take_steps.c)
target_link_libraries(take_steps PRIVATE wyrm_engine)

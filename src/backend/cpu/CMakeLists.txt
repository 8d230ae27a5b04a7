target_sources(wyrm_compute PRIVATE attention.c cache.c cpu.c driver.c expert_cache.c experts.c grid_conv.c kernels.c
                                    matmul.c outliers.c product.c recurrent.c weights.c)

# Only a tier's own file is compiled for its instructions; kernels.c picks among them at run time.
function(add_tier name)
  target_sources(wyrm_compute PRIVATE tiers/${name}.c)
  if(WYRM_SANITIZE)
    list(APPEND ARGN -DWYRM_SMALL_KERNELS)
  endif()
  set_source_files_properties(tiers/${name}.c TARGET_DIRECTORY wyrm_compute PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" WYRM_X86_64)
check_symbol_exists(__aarch64__ "" WYRM_AARCH64)

if(WYRM_AARCH64)
  # gcc's first scheduling pass hoists loads until the tiles spill.
  set(in_order $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
  add_tier(neon ${in_order})
  add_tier(dotprod -march=armv8.2-a+dotprod+fp16 ${in_order})
  add_tier(i8mm -march=armv8.2-a+dotprod+fp16+i8mm ${in_order})
else()
  add_tier(portable -DWYRM_SMALL_KERNELS)
endif()
if(WYRM_X86_64)
  add_tier(avx2 -mavx2 -mfma -mf16c)
  add_tier(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
endif()

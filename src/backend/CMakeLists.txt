target_sources(wyrm_compute PRIVATE variants.c)
add_subdirectory(cpu)
add_subdirectory(opencl)
add_subdirectory(ref)

add_executable(dump_tensor dump_tensor.c)
target_link_libraries(dump_tensor PRIVATE wyrm_compute)

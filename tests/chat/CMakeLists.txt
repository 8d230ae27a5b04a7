if(WYRM_KERNELS_ONLY)
  return()
endif()
add_executable(chat_driver driver.c)
target_link_libraries(chat_driver PRIVATE wyrm_engine)

add_executable(check_chat_memory check_chat_memory.c)
target_link_libraries(check_chat_memory PRIVATE wyrm_engine)
target_link_options(check_chat_memory PRIVATE LINKER:--wrap=calloc,--wrap=realloc)

# The simulated phone's libraries; simulation.py lays them out as a system tree.
if(WYRM_KERNELS_ONLY)
  return()
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/phone)
set(CMAKE_C_VISIBILITY_PRESET default)
add_compile_options(-Wno-missing-prototypes)

add_library(phone_forward OBJECT forward.c)
target_link_libraries(phone_forward PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_library(phone_driver MODULE driver.c)
add_library(phone_driver_without_init MODULE driver.c)
target_compile_definitions(phone_driver PRIVATE WITH_INIT)
target_link_libraries(phone_driver PRIVATE phone_forward)
target_link_libraries(phone_driver_without_init PRIVATE phone_forward)

add_library(phone_linker MODULE linker.c)
target_link_libraries(phone_linker PRIVATE ${CMAKE_DL_LIBS})
add_library(phone_system MODULE system_libraries.c)
add_library(phone_loader MODULE loader.c)
target_link_libraries(phone_loader PRIVATE -Wl,--no-as-needed -l:libOpenCL.so.1)

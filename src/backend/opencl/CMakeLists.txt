file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(wyrm_compute PRIVATE ${sources})

# kernels/NAME.cl becomes the string opencl_NAME.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cl kernels/shared.h)
foreach(file ${kernels})
  get_filename_component(name ${file} NAME_WE)
  wyrm_embed(wyrm_compute opencl_${name} ${file})
  string(APPEND declarations "extern const unsigned char opencl_${name}[];\n")
  string(APPEND names "opencl_${name}, ")
endforeach()

# opencl_texts lists them all, so that what is known about kernels lapses when one changes.
file(CONFIGURE OUTPUT texts.c CONTENT "${declarations}const unsigned char *const opencl_texts[] = {${names}0};\n")
target_sources(wyrm_compute PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/texts.c)

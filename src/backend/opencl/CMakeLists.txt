file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(wyrm_compute PRIVATE ${sources})

# kernels/NAME.cl becomes the string opencl_NAME.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cl kernels/shared.h)
foreach(file ${kernels})
  get_filename_component(name ${file} NAME_WE)
  wyrm_embed(wyrm_compute opencl_${name} ${file})
endforeach()

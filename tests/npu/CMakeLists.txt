# The stand-in NPU: a libcdsprpc.so, the firmware that it runs under qemu-hexagon, and a second DSP library with
# software models in place of the instructions that qemu lacks.
if(NOT WYRM_HEXAGON_FOUND)
  return()
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/npu)
set(CMAKE_C_VISIBILITY_PRESET default)
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(dsp ${PROJECT_SOURCE_DIR}/src/backend/hexagon/dsp)

add_library(npu_driver MODULE driver.c)
target_compile_options(npu_driver PRIVATE -Wno-missing-prototypes)
add_executable(npu_read_back read_back.c)
target_link_libraries(npu_read_back PRIVATE wyrm_compute)
add_executable(npu_op_by_op op_by_op.c)
target_link_libraries(npu_op_by_op PRIVATE wyrm_engine)
add_executable(npu_steps ${PROJECT_SOURCE_DIR}/bench/npu_steps.c)
target_link_libraries(npu_steps PRIVATE wyrm_engine)
set_source_files_properties(../faults/shim.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-builtin")
add_executable(npu_check_faults ../faults/check_faults.c ../faults/shim.c scenarios.c)
target_link_libraries(npu_check_faults PRIVATE wyrm_engine)
add_executable(wyrm_short_cuts ${PROJECT_SOURCE_DIR}/src/cli/main.c short_cuts.c)
target_link_libraries(wyrm_short_cuts PRIVATE wyrm_frontend)
foreach(symbol check_device clock_gettime condition_wait_until poll thread_start)
  target_link_options(wyrm_short_cuts PRIVATE LINKER:--wrap=${symbol})
endforeach()

foreach(name calls hexagon services)
  wyrm_hexagon_compile(firmware ${name} ${CMAKE_CURRENT_SOURCE_DIR}/firmware/${name}.c)
endforeach()
wyrm_hexagon_compile(firmware runtime ${dsp}/runtime.c)
wyrm_hexagon_link(npu_firmware ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/firmware "${firmware}" -static)

set(modelled ${WYRM_HEXAGON_COMMON_OBJECTS})
wyrm_hexagon_compile(modelled qfloat ${dsp}/qfloat.c -fPIC "-DPRIMITIVES=\"${CMAKE_CURRENT_SOURCE_DIR}/models.h\"")
wyrm_hexagon_link(npu_models ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmodelled_skel.so "${modelled}"
                  ${WYRM_HEXAGON_SHARED})
add_dependencies(npu_models hexagon_library)

# The same firmware, DSP code and models as one program for the host: far quicker, and open to the sanitizers.
function(build_for_the_host)
  set(flags -pthread)
  if(WYRM_SANITIZE)
    list(APPEND flags -fsanitize=${WYRM_SANITIZE} -fno-sanitize-recover=all -g1)
  endif()
  set(WYRM_HEXAGON_FLAGS ${flags} -std=c11 -O2 -march=native -D_GNU_SOURCE -fno-strict-aliasing -ffp-contract=off
      -fno-math-errno -Wno-psabi -I${PROJECT_SOURCE_DIR}/src -I${dsp} -I${CMAKE_CURRENT_SOURCE_DIR}/native
      "-DPRIMITIVES=\"${CMAKE_CURRENT_SOURCE_DIR}/models.h\"")
  foreach(name dot integer qfloat resources skel window workers)
    wyrm_hexagon_compile(objects native_${name} ${dsp}/${name}.c)
  endforeach()
  foreach(name calls host services)
    wyrm_hexagon_compile(objects native_${name} ${CMAKE_CURRENT_SOURCE_DIR}/firmware/${name}.c)
  endforeach()
  set(WYRM_HEXAGON_LINKER ${WYRM_HEXAGON_COMPILER})
  wyrm_hexagon_link(npu_native ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/native "${objects}" ${flags} -Wl,--no-as-needed -lm)
  wyrm_hexagon_compile(soft_floats soft_floats ${CMAKE_CURRENT_SOURCE_DIR}/soft_floats.c)
  wyrm_hexagon_link(npu_soft_floats ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/soft_floats "${soft_floats}" ${flags} -lm)
  wyrm_hexagon_compile(functions functions ${CMAKE_CURRENT_SOURCE_DIR}/functions.c)
  wyrm_hexagon_compile(functions gates ${dsp}/../host/gates.c)
  wyrm_hexagon_link(npu_functions ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/functions "${functions}" ${flags} -lm)
endfunction()
build_for_the_host()

# wyrm as a build without the Hexagon target makes it: this empty library hides the archive's.
file(CONFIGURE OUTPUT no_library.c CONTENT
     "#include <stddef.h>\nconst unsigned char hexagon_library[1];\nconst size_t hexagon_library_size = 0;\n")
add_executable(wyrm_without_npu ${PROJECT_SOURCE_DIR}/src/cli/main.c ${CMAKE_CURRENT_BINARY_DIR}/no_library.c)
target_link_libraries(wyrm_without_npu PRIVATE wyrm_frontend)

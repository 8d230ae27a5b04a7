# Builds DSP code with any clang and lld that have the Hexagon target. WYRM_HEXAGON_FOUND says whether there is
# such a pair; without one the build goes on, and has no NPU.
option(WYRM_HEXAGON "Build the NPU's library if a compiler can" ON)
set(WYRM_HEXAGON_CC "" CACHE STRING "The clang for the NPU's library (default: the first that works)")
set(folder ${CMAKE_CURRENT_LIST_DIR})
set(WYRM_HEXAGON_FLAGS
    --target=hexagon-unknown-none-elf -mv73 -mhvx -mhvx-length=128b -std=c11 -O2 -G0 -ffreestanding -nostdlibinc
    -fno-builtin -fno-stack-protector -fno-strict-aliasing -fno-vectorize -fno-slp-vectorize -ffp-contract=off
    -fno-jump-tables -fvisibility=hidden -Wall -Wextra -Wshadow -Wno-missing-field-initializers -I${PROJECT_SOURCE_DIR}/src
    -I${folder}/dsp -I${folder}/dsp/target CACHE INTERNAL "")
# The DSP's loader takes two segments, each beginning on a page.
set(WYRM_HEXAGON_SHARED -shared -Bsymbolic --no-undefined --hash-style=sysv -z max-page-size=4096 -z norelro
                        --no-rosegment -z separate-loadable-segments CACHE INTERNAL "")

function(wyrm_hexagon_find)
  set(WYRM_HEXAGON_FOUND FALSE CACHE INTERNAL "")
  set(candidates ${WYRM_HEXAGON_CC})
  if(NOT candidates)
    set(candidates clang-19 clang clang-20 clang-21 clang-22 clang-23)
  endif()
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/probe)
  file(WRITE ${probe}.c "#define PRIMITIVES \"primitives.h\"\n#include \"chains.h\"\nvec f(vec a) { return f_add(a, halves_from_shorts(a)); }\n")
  foreach(cc ${candidates})
    string(REGEX MATCH "-[0-9]+$" version ${cc})
    execute_process(COMMAND ${cc} ${WYRM_HEXAGON_FLAGS} -fPIC -c ${probe}.c -o ${probe}.o
                    RESULT_VARIABLE compiled OUTPUT_QUIET ERROR_QUIET)
    foreach(ld ld.lld${version} ld.lld)
      execute_process(COMMAND ${ld} ${WYRM_HEXAGON_SHARED} ${probe}.o -o ${probe}.so
                      RESULT_VARIABLE linked OUTPUT_QUIET ERROR_QUIET)
      if(compiled EQUAL 0 AND linked EQUAL 0)
        set(WYRM_HEXAGON_FOUND TRUE CACHE INTERNAL "")
        set(WYRM_HEXAGON_COMPILER ${cc} CACHE INTERNAL "")
        set(WYRM_HEXAGON_LINKER ${ld} CACHE INTERNAL "")
        return()
      endif()
    endforeach()
  endforeach()
endfunction()

# wyrm_hexagon_compile(LIST NAME SOURCE FLAGS...) adds the object NAME.o to LIST.
function(wyrm_hexagon_compile list name source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  if(WYRM_WERROR)
    set(strict -Werror)
  endif()
  add_custom_command(
    OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
    COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${WYRM_HEXAGON_COMPILER} ${WYRM_HEXAGON_FLAGS} ${strict} ${ARGN}
            -MD -MF ${object}.d -c ${source} -o ${object})
  set(${list} ${${list}} ${object} PARENT_SCOPE)
endfunction()

# wyrm_hexagon_link(TARGET OUTPUT OBJECTS FLAGS...)
function(wyrm_hexagon_link target output objects)
  add_custom_command(OUTPUT ${output} DEPENDS ${objects} VERBATIM
                     COMMAND ${WYRM_HEXAGON_LINKER} ${ARGN} ${objects} -o ${output})
  add_custom_target(${target} ALL DEPENDS ${output})
endfunction()

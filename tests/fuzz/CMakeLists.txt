if(WYRM_KERNELS_ONLY OR NOT WYRM_SANITIZE MATCHES address OR NOT CMAKE_C_COMPILER_ID STREQUAL Clang)
  return()
endif()

# Edge counters cost the other tests of this build little. Tracing comparisons would halve the speed of the text
# parsers, which dictionaries serve better, so only the readers of binary numbers have it.
function(instrument pattern coverage)
  file(GLOB_RECURSE sources ${PROJECT_SOURCE_DIR}/src/*.c)
  list(FILTER sources INCLUDE REGEX "/src/(${pattern})")
  set_property(SOURCE ${sources} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND PROPERTY COMPILE_OPTIONS ${coverage})
endfunction()
set(edges -fsanitize-coverage=inline-8bit-counters,pc-table)
instrument("gguf/reader|media/|model/|plan/|text/|cache/|host/speeds/|hub/|search/|base/encoding|server/|cli/chat/conversation|cli/markdown/|cli/wrap|cli/serve/preset" ${edges})
instrument("gguf/reader|model/|cache/slot_file" -fsanitize-coverage=trace-cmp)

add_library(fuzz_support STATIC support.c mutate_json.c)
target_link_libraries(fuzz_support PUBLIC wyrm_frontend)
file(GLOB harnesses CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${harnesses})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz_support)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_options(fuzz_gguf PRIVATE LINKER:--wrap=file_map,--wrap=file_unmap,--wrap=file_release_pages
                                      LINKER:--wrap=watch_start)
target_link_options(fuzz_jinja PRIVATE LINKER:--wrap=jinja_render)
target_link_options(fuzz_request PRIVATE LINKER:--wrap=wyrm_scheduler_submit,--wrap=pull)
target_compile_options(fuzz_request PRIVATE ${edges}) # it includes server.c

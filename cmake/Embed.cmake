# wyrm_embed(TARGET SYMBOL FILE) compiles FILE into TARGET, with a zero byte after it, as
#   const unsigned char SYMBOL[];  const size_t SYMBOL_size;
if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUT} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  file(WRITE ${OUTPUT} "#include <stddef.h>\nconst unsigned char ${SYMBOL}[] = {${bytes}0};\n"
                       "const size_t ${SYMBOL}_size = sizeof ${SYMBOL} - 1;\n")
  return()
endif()

function(wyrm_embed target symbol file)
  get_filename_component(input ${file} ABSOLUTE)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  add_custom_command(
    OUTPUT ${output} DEPENDS ${input} ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DINPUT=${input} -DOUTPUT=${output} -DSYMBOL=${symbol}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  # A command belongs to its folder, so a target from another folder reaches it through a named one.
  add_custom_target(embed_${symbol} DEPENDS ${output})
  add_dependencies(${target} embed_${symbol})
  target_sources(${target} PRIVATE ${output})
endfunction()

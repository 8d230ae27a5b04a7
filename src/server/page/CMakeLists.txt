# Compiles the page's files in, with the table that server/page.h declares.
set(type.html "text/html")
set(type.css "text/css")
set(type.js "text/javascript")
set(type.json "application/manifest+json")
foreach(name index.html manifest.json page.css api.js attachments.js chat_list.js composer.js dom.js markdown.js math.js
             math_symbols.js models.js page.js reply.js settings.js store.js thread.js worker.js)
  string(MAKE_C_IDENTIFIER "page_${name}" symbol)
  get_filename_component(extension ${name} LAST_EXT)
  wyrm_embed(wyrm_frontend ${symbol} ${name})
  string(APPEND page_declarations "extern const unsigned char ${symbol}[];\n")
  string(APPEND page_rows "{\"${name}\", \"${type${extension}}; charset=utf-8\", ${symbol}},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.c @ONLY
     CONTENT "#include \"server/page.h\"\n@page_declarations@const page_file page_files[] = {\n@page_rows@{0}};\n")
target_sources(wyrm_frontend PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.c)

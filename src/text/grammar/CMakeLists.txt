pkg_check_modules(GRAMMAR_LIBS REQUIRED IMPORTED_TARGET GLOBAL jansson>=2.14)
target_link_libraries(wyrm_engine PUBLIC PkgConfig::GRAMMAR_LIBS)
target_sources(wyrm_engine PRIVATE automaton.c gbnf.c grammar.c graph.c matcher.c schema.c schema_containers.c
                                   schema_number.c schema_string.c schema_text.c)

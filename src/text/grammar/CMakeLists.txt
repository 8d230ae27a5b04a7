target_sources(wyrm_engine PRIVATE automaton.c gbnf.c grammar.c graph.c matcher.c plain_run.c schema.c
                                   schema_array.c schema_check.c schema_keywords.c schema_number.c
                                   schema_object.c schema_string.c schema_text.c)

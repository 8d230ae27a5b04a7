# It is not in wyrm_compute, which links no outside library.
target_sources(wyrm_engine PRIVATE builtins.c container_methods.c containers.c evaluate.c execute.c format.c
                                   json.c lexer.c loop.c operators.c parse_expression.c parse_statement.c print.c
                                   render.c run.c sequence_filters.c string_methods.c text.c unicode.c value.c
                                   value_filters.c)

target_sources(wyrm_engine PRIVATE adapt.c arguments_grammar.c chat.c format.c gbnf.c images.c literal.c mend.c
                                   messages.c plain.c prompt.c reply.c reply_grammar.c request.c schema_types.c
                                   stops.c tagged.c)

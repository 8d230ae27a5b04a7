pkg_check_modules(TOKENIZER_LIBS REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8 libxxhash)
target_link_libraries(wyrm_engine PUBLIC PkgConfig::TOKENIZER_LIBS)
target_sources(wyrm_engine PRIVATE decode.c encode.c merge.c roles.c special.c split.c string_index.c trie.c
                                   vocab.c)

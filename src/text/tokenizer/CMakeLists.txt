pkg_check_modules(TOKENIZER_LIBS REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8 libxxhash)
# Not as a target, whose flags would define a macro that is meant for building utf8proc itself.
pkg_check_modules(UTF8PROC REQUIRED libutf8proc)
target_include_directories(wyrm_engine PRIVATE ${UTF8PROC_INCLUDE_DIRS})
target_link_libraries(wyrm_engine PUBLIC PkgConfig::TOKENIZER_LIBS ${UTF8PROC_LINK_LIBRARIES})
target_sources(wyrm_engine PRIVATE decode.c encode.c merge.c normalize.c passage.c roles.c special.c
                                   split.c string_index.c trie.c vocab.c wordpiece.c)

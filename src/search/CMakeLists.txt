pkg_check_modules(SEARCH_LIBS REQUIRED IMPORTED_TARGET GLOBAL sqlite3>=3.35 libxxhash)
find_package(Iconv REQUIRED) # in the C library, except on Android
target_link_libraries(wyrm_frontend PUBLIC PkgConfig::SEARCH_LIBS Iconv::Iconv)
target_sources(wyrm_frontend PRIVATE ../base/encoding.c compose.c cut.c database.c extract.c index.c
                                     inventory.c pdf.c query.c scan.c searcher.c update.c)

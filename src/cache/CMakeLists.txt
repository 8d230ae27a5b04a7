pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
target_link_libraries(wyrm_engine PRIVATE PkgConfig::XXHASH)
target_sources(wyrm_engine PRIVATE cache.c disk.c forget.c identity.c index.c inventory.c
                                   journal.c listing.c piece.c restore.c shift.c slot_file.c
                                   store.c survey.c writer.c)

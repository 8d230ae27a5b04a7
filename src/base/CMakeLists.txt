target_sources(wyrm_compute PRIVATE error.c file.c finite.c log.c memory.c pool.c replace.c str.c thread.c version.c)
set_source_files_properties(version.c TARGET_DIRECTORY wyrm_compute
                            PROPERTIES COMPILE_DEFINITIONS WYRM_VERSION="${PROJECT_VERSION}")

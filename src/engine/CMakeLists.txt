file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
target_sources(wyrm_engine PRIVATE ${sources})

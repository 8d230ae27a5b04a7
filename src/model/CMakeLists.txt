file(GLOB architectures CONFIGURE_DEPENDS arch/*.c)
target_sources(wyrm_compute PRIVATE description.c loader.c rope.c transformer.c ${architectures})

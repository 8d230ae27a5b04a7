file(GLOB architectures CONFIGURE_DEPENDS arch/*.c)
target_sources(wyrm_compute PRIVATE loader.c ollama.c predictor.c readout.c rope.c rotation.c tower.c transformer.c unobeyed.c ${architectures})

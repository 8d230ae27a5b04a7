pkg_check_modules(HUB_LIBS REQUIRED IMPORTED_TARGET GLOBAL libcurl libcrypto)
target_link_libraries(wyrm_frontend PUBLIC PkgConfig::HUB_LIBS)
target_sources(wyrm_frontend PRIVATE convert_config.c convert_pipeline.c
                                     convert_vocab.c convert_weights.c download.c
                                     http.c json.c pull.c repo.c safetensors.c sha256.c source.c)
# The library finds models by name, which needs no network.
target_sources(wyrm_engine PRIVATE catalog.c drafters.c store.c workspace.c)

pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)
target_link_libraries(wyrm_frontend PUBLIC PkgConfig::MICROHTTPD)
target_sources(wyrm_frontend PRIVATE absent_fields.c answer.c anthropic.c ollama.c ollama_request.c responses.c responses_request.c body.c chat_request.c connections.c fields.c
                                     generation.c guard.c history.c images.c info.c native.c openai.c output.c
                                     page.c peer.c prompts.c request.c respond.c routes.c server.c settings.c slots.c
                                     text.c tokens.c wake_lock.c)
target_sources(wyrm_frontend PRIVATE attachments.c catalog.c embeddings.c listing.c model_names.c model_table.c
                                     ollama_models.c ollama_pull.c request_model.c served_model.c session.c)

add_subdirectory(page)

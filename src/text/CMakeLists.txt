add_subdirectory(grammar)
add_subdirectory(jinja)
add_subdirectory(sample)
add_subdirectory(tokenizer)

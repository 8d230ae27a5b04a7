add_subdirectory(grammar)
add_subdirectory(sample)
add_subdirectory(tokenizer)

add_subdirectory(sample)
add_subdirectory(tokenizer)

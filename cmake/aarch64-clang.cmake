# As aarch64-gcc.cmake, with the compiler that Termux uses.
include(${CMAKE_CURRENT_LIST_DIR}/aarch64-gcc.cmake)
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)

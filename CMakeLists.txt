cmake_minimum_required(VERSION 3.20)
# Before project(), which on Android would choose RelWithDebInfo and nearly double the compiler's memory.
if(NOT CMAKE_BUILD_TYPE AND NOT DEFINED ENV{CMAKE_BUILD_TYPE})
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
project(wyrm VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Runs GGUF language models on a phone's CPU, GPU and NPU, and on Linux")

option(WYRM_TESTS "Build the tests" OFF)
option(WYRM_WERROR "Treat warnings as errors" OFF)
option(WYRM_KERNELS_ONLY "Build only what needs no outside library, as for a cross build" OFF)
set(WYRM_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE)
# Contraction is off so that gcc and clang round alike; kernels ask for fused operations by name.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -ffp-contract=off -fno-math-errno)
# Some Android devices have 16 KiB pages.
add_link_options(-Wl,-z,max-page-size=16384)
if(WYRM_WERROR)
  add_compile_options(-Werror)
endif()
if(WYRM_SANITIZE)
  add_compile_options(-fsanitize=${WYRM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${WYRM_SANITIZE})
endif()
include_directories(include src)
include(cmake/Embed.cmake)
find_package(Threads REQUIRED)

# Each folder adds its sources to one of these: wyrm_compute (everything up to the back ends), wyrm_engine
# (the rest of the public API) and wyrm_frontend (what only the executable needs).
add_library(wyrm_compute STATIC)
target_link_libraries(wyrm_compute PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
foreach(folder base platform gguf model plan backend)
  add_subdirectory(src/${folder})
endforeach()

if(NOT WYRM_KERNELS_ONLY)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.14)
  file(GLOB projectors CONFIGURE_DEPENDS src/model/vision/*.c)
  add_library(wyrm_engine STATIC src/base/json.c src/base/json_values.c src/model/model.c
                                 src/model/drafters.c src/model/projector.c ${projectors} src/backend/diagnosis.c)
  target_link_libraries(wyrm_engine PUBLIC wyrm_compute PkgConfig::JANSSON)
  add_library(wyrm_frontend STATIC)
  target_link_libraries(wyrm_frontend PUBLIC wyrm_engine)
  foreach(folder media text host engine cache generate diagnose hub search server cli)
    add_subdirectory(src/${folder})
  endforeach()
  include(cmake/Install.cmake)
endif()

if(WYRM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

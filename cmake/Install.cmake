# The shared library, the manual page and completion, `cmake --install`, and the Debian package.
include(GNUInstallDirs)

add_library(wyrm_shared SHARED $<TARGET_OBJECTS:wyrm_engine> $<TARGET_OBJECTS:wyrm_compute>)
# Raise SOVERSION when a program built against the last release would break, as when a public struct grows.
set_target_properties(wyrm_shared PROPERTIES OUTPUT_NAME wyrm LINKER_LANGUAGE C SOVERSION 1)
target_link_libraries(wyrm_shared PRIVATE wyrm_engine)
target_link_options(wyrm_shared PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/packaging/libwyrm.map)
if(NOT WYRM_SANITIZE)
  target_link_options(wyrm_shared PRIVATE LINKER:--no-undefined)
endif()

file(RELATIVE_PATH WYRM_PC_TO_PREFIX ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" WYRM_PC_TO_PREFIX ${WYRM_PC_TO_PREFIX})
file(RELATIVE_PATH WYRM_PREFIX_TO_INCLUDE ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/wyrm.pc.in wyrm.pc @ONLY)

install(TARGETS wyrm wyrm_shared)
install(DIRECTORY include/ TYPE INCLUDE FILES_MATCHING PATTERN *.h)
install(FILES ${PROJECT_BINARY_DIR}/wyrm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES LICENSE TYPE DOC RENAME copyright)

# None of these starts by itself: see docs/service.md. systemd looks under each prefix's share/ for users' units.
install(DIRECTORY packaging/service/termux-services DESTINATION ${CMAKE_INSTALL_DATADIR}/wyrm
        USE_SOURCE_PERMISSIONS)
install(PROGRAMS packaging/service/termux-boot DESTINATION ${CMAKE_INSTALL_DATADIR}/wyrm)
if(NOT ANDROID)
  install(FILES packaging/service/wyrm.service DESTINATION ${CMAKE_INSTALL_DATADIR}/systemd/user)
endif()

# Everything that `cmake --install` needs, without the tests.
add_custom_target(installed_files ALL)
add_dependencies(installed_files wyrm wyrm_shared)

# These two are printed from the commands' own tables, by a program that a cross build cannot run.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_executable(describe_commands packaging/describe_commands.c)
  target_link_libraries(describe_commands PRIVATE wyrm_frontend)
  add_custom_command(OUTPUT wyrm.1 wyrm.bash COMMAND describe_commands wyrm.1 wyrm.bash
                     DEPENDS describe_commands)
  add_custom_target(manual DEPENDS wyrm.1 wyrm.bash)
  add_dependencies(installed_files manual)
  install(FILES ${PROJECT_BINARY_DIR}/wyrm.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${PROJECT_BINARY_DIR}/wyrm.bash RENAME wyrm
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The wyrm authors")
set(CPACK_PACKAGE_DESCRIPTION "One executable that downloads models, chats, answers questions about photos and files,
and serves the OpenAI, Anthropic and Ollama APIs, with its engine as a C library.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "opencl-icd, poppler-utils")
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)

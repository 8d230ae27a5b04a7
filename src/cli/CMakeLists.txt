# Every file here is part of the front end, so a new command needs only its place in the list in cli.c.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
target_sources(wyrm_frontend PRIVATE ${sources})
wyrm_embed(wyrm_frontend bench_page_css bench/page.css)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
target_link_libraries(wyrm_frontend PUBLIC PkgConfig::EDIT)
target_include_directories(wyrm_frontend PRIVATE ${UTF8PROC_INCLUDE_DIRS}) # the engine links it

add_executable(wyrm main.c)
target_link_libraries(wyrm PRIVATE wyrm_frontend)

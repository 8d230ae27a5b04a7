pkg_check_modules(CODECS REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux libexif)
target_link_libraries(wyrm_engine PRIVATE PkgConfig::CODECS)
target_sources(wyrm_engine PRIVATE codec.c decode.c jpeg.c jpeg_blocks.c png.c resizer.c webp.c)

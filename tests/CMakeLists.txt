include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# Optimising instrumented code is most of such a build's time, and pays only in the folders that tests spend theirs in.
foreach(library wyrm_compute wyrm_engine wyrm_frontend)
  if(WYRM_SANITIZE AND TARGET ${library})
    get_target_property(sources ${library} SOURCES)
    list(FILTER sources INCLUDE REGEX "/src/(backend/(hexagon|opencl)|cli|diagnose|generate|host|hub|model|plan|platform|search|server)/")
    set_source_files_properties(${sources} TARGET_DIRECTORY ${library} PROPERTIES COMPILE_OPTIONS -O0)
  endif()
endforeach()

# Each folder with a CMakeLists.txt builds its own test programs and stand-ins.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# Each folder with a CMakeLists.txt builds its own test programs and stand-ins.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

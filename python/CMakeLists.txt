# The module is built when the chosen Python has nanobind, as pip's and the one in .venv do.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  return()
endif()

nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE Native.cpp Session.cpp Studies.cpp)
target_link_libraries(_native PRIVATE RPImport RPStudy)
nanobind_add_module(_ranks NB_SUPPRESS_WARNINGS NOMINSIZE Ranks.cpp)
target_link_libraries(_ranks PRIVATE RPDistributed)
foreach(module _native _ranks)
  set_target_properties(${module} PROPERTIES RP_THROWS ON LIBRARY_OUTPUT_DIRECTORY rp_mlir)
  target_link_options(${module} PRIVATE LINKER:--exclude-libs,ALL)
  install(TARGETS ${module} DESTINATION rp_mlir COMPONENT wheel EXCLUDE_FROM_ALL)
endforeach()

# With the package's files linked beside the modules, `build/python` can be imported from.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} rp_mlir/*.py)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${CMAKE_CURRENT_BINARY_DIR}/${source} SYMBOLIC)
endforeach()

# The module is built when the chosen Python has nanobind, as pip's and the one in .venv do.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
elseif(SKBUILD)
  message(FATAL_ERROR "rp cannot be built, because this Python has no Python.h. On Debian 12, install it with:\n"
    "  sudo apt-get install python3-dev")
endif()
if(NOT nanobind_FOUND)
  return()
endif()

# The module is the wheel's one library. It holds the tools, MLIR and LLVM too, and shows none of their symbols to other
# libraries in the process. nanobind's part that depends on Python's version is the package nanobind-backend, so one
# module serves every version.
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
  Containers.cpp Fit.cpp Native.cpp OlderSystems.c Ranks.cpp Session.cpp Studies.cpp TracedProgram.cpp)
get_property(tools GLOBAL PROPERTY RP_TOOL_CODE)
target_link_libraries(_native PRIVATE ${tools} RPDistributed RPImport RPStudy)
rp_link_mlir_statically(_native)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_link_options(_native PRIVATE LINKER:--version-script=${exports}
  LINKER:--wrap=arc4random,--wrap=hypot,--wrap=_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)
set_target_properties(_native PROPERTIES RP_THROWS ON LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY rp_mlir)
install(TARGETS _native DESTINATION rp_mlir COMPONENT wheel EXCLUDE_FROM_ALL)

# A wheel carries the notices of the other libraries in it, as Debian has them.
if(SKBUILD)
  set(notices DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel OPTIONAL)
  file(GLOB notice ${NB_DIR}-*.dist-info/licenses/LICENSE)
  install(FILES ${notice} RENAME nanobind ${notices})
  foreach(package libbz2-1.0 libmlir-22-dev libsleef3 libssl3 libzip4 libzstd1)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} RENAME ${package} ${notices})
  endforeach()
endif()

# With the package's files linked beside the module, `build/python` can be imported from.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
# A link to a file that has moved would otherwise stay behind.
file(GLOB_RECURSE links ${CMAKE_CURRENT_BINARY_DIR}/rp_mlir/*.py)
foreach(link ${links})
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${CMAKE_CURRENT_BINARY_DIR}/${source} SYMBOLIC)
endforeach()

# pip makes the command `rp` from pyproject.toml. This one runs it from the build.
file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/rp
  CONTENT "#!/bin/sh\nPYTHONPATH='${CMAKE_CURRENT_BINARY_DIR}' exec '${Python_EXECUTABLE}' -P -m rp_mlir \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Names everything that the build lacks in one message. CMake would stop at the first, in its own terms.
# Each line of Prerequisites.txt has a Debian package, and a file that it installs.

# MLIR is installed beside Clang, by Debian and by conda-forge alike.
find_program(RP_CLANG clang++-22)
if(RP_CLANG)
  file(REAL_PATH ${RP_CLANG} clang)
  cmake_path(GET clang PARENT_PATH bin)
  cmake_path(GET bin PARENT_PATH RP_TOOLCHAIN_PREFIX)
endif()

# A build that names its own MLIR or compiler has its own layout.
if(DEFINED MLIR_DIR OR NOT CMAKE_CXX_COMPILER STREQUAL "clang++-22")
  return()
endif()

file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/Prerequisites.txt lines)
cmake_host_system_information(RESULT processor QUERY OS_PLATFORM)
set(lacking "")
set(packages "")
foreach(line ${lines})
  string(REGEX MATCH "^([^ ]+) +(.+)/([^/]+)$" _ ${line})
  unset(path)
  find_file(path ${CMAKE_MATCH_3} NO_CACHE PATHS ${RP_TOOLCHAIN_PREFIX} ${CMAKE_PREFIX_PATH} /usr/lib/llvm-22 /usr /usr/local
    PATH_SUFFIXES ${CMAKE_MATCH_2} ${CMAKE_MATCH_2}/${processor}-linux-gnu)
  if(NOT path)
    string(APPEND lacking " ${CMAKE_MATCH_3}")
    string(APPEND packages " ${CMAKE_MATCH_1}")
  endif()
endforeach()
if(packages)
  message(FATAL_ERROR "rp cannot be built, because these files were not found:\n"
    " ${lacking}\n"
    "On Debian 12, install them with:\n"
    "  sudo apt-get install${packages}\n"
    "On any other Linux, create and activate the conda environment that rp's environment.yml describes:\n"
    "  conda env create --file environment.yml && conda activate rp-build\n"
    "A wheel of rp needs none of this.")
endif()

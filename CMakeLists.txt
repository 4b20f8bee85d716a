cmake_minimum_required(VERSION 3.25)
project(rp VERSION 0.2.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(RP_GENERATED_DIR ${PROJECT_BINARY_DIR}/generated/rp)

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
find_library(RP_OPENMP_LIBRARY omp HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(RP_SLEEF_LIBRARY sleef REQUIRED)
find_library(RP_ZIP_LIBRARY zip REQUIRED)
# -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON builds without it.
find_package(MPI COMPONENTS C)

include(cmake/AddRP.cmake)

add_subdirectory(include)
add_subdirectory(lib)
add_subdirectory(tools)
add_subdirectory(python)
include(cmake/Install.cmake)

option(RP_BUILD_TESTS "Build the tests and the benchmarks' probe" ON)
if(RP_BUILD_TESTS)
  add_subdirectory(benchmarks)
  add_subdirectory(test)
endif()

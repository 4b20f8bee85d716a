cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(RP REQUIRED CONFIG)

add_executable(host host.cpp)
target_include_directories(host PRIVATE include)
target_link_libraries(host PRIVATE RP::RPConversion RP::RPImport)

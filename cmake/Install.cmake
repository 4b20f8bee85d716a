include(CMakePackageConfigHelpers)

# The other headers in include/ are only for rp's own folders.
set(list_of_headers ${PROJECT_SOURCE_DIR}/include/PublicHeaders.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list_of_headers})
file(STRINGS ${list_of_headers} patterns)
list(TRANSFORM patterns PREPEND include/)
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include ${patterns})
foreach(header ${headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES include/${header} DESTINATION include/rp/${folder})
endforeach()
install(DIRECTORY ${RP_GENERATED_DIR} DESTINATION include FILES_MATCHING PATTERN *.h.inc PATTERN reference EXCLUDE)
install(DIRECTORY recipes DESTINATION share/rp)

set(package lib/cmake/RP)
install(EXPORT RPTargets NAMESPACE RP:: DESTINATION ${package})
configure_package_config_file(cmake/RPConfig.cmake.in RPConfig.cmake
  INSTALL_DESTINATION ${package})
write_basic_package_version_file(RPConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/RPConfig.cmake ${PROJECT_BINARY_DIR}/RPConfigVersion.cmake
  DESTINATION ${package})

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kernwright)
install(TARGETS kernwright)
install(TARGETS kernwright_library EXPORT kernwright INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT kernwright NAMESPACE kernwright:: FILE kernwright-config.cmake DESTINATION ${package_folder})

# A program that was written against one release works with every later one.
write_basic_package_version_file(kernwright-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kernwright-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kernwright.pc.in kernwright.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kernwright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The wheel has both inside the Python package.
install(TARGETS kernwright kernwright_library DESTINATION kernwright COMPONENT python EXCLUDE_FROM_ALL)

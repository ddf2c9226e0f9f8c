# What `cmake --install` writes: the library, its headers, and the files that `find_package(fusewright)` reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/fusewright")
install(TARGETS fusewright EXPORT fusewright-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/fusewright TYPE INCLUDE)
install(EXPORT fusewright-targets NAMESPACE fusewright:: DESTINATION "${package_folder}")
write_basic_package_version_file(fusewright-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/fusewright-config.cmake "${PROJECT_BINARY_DIR}/fusewright-config-version.cmake"
        DESTINATION "${package_folder}")

add_executable(rms_norm_linear rms_norm_linear.cpp)
target_link_libraries(rms_norm_linear PRIVATE fusewright::fusewright)
add_test(NAME example COMMAND rms_norm_linear)
set_tests_properties(example PROPERTIES ENVIRONMENT "FUSEWRIGHT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache")

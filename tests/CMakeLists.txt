find_package(GTest REQUIRED)

# What tests share: every source file here that is no test, program or library.
file(GLOB_RECURSE helpers CONFIGURE_DEPENDS *.cpp)
list(FILTER helpers EXCLUDE REGEX "_(test|main|library)\\.cpp$")
add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE . ../src "${PROJECT_BINARY_DIR}/generated")
if(helpers)
  add_library(test_helpers STATIC ${helpers})
  target_include_directories(test_helpers PRIVATE . ../src "${PROJECT_BINARY_DIR}/generated")
  target_link_libraries(test_helpers PUBLIC fusewright)
  fusewright_batch(test_helpers)
  target_link_libraries(test_support INTERFACE test_helpers)
endif()
target_link_libraries(test_support INTERFACE fusewright)

# One program for each folder of tests, such as algebra_test. Tests run in the repository's root.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *)
foreach(folder IN LISTS folders)
  file(GLOB tests CONFIGURE_DEPENDS "${folder}/*_test.cpp")
  if(tests)
    add_executable(${folder}_test ${tests})
    target_link_libraries(${folder}_test PRIVATE test_support GTest::gtest_main)
    # What they test is in the library and the helpers, and optimizing them would double their time to compile.
    target_compile_options(${folder}_test PRIVATE -Og)
    fusewright_batch(${folder}_test)
    add_test(NAME ${folder} COMMAND ${folder}_test WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  endif()
endforeach()

# Our declarations of NVIDIA's libraries are compared with a toolkit's headers, where there is one.
target_include_directories(runtime_test SYSTEM PRIVATE /usr/local/cuda/include)

# NAME_main.cpp is the program NAME.
file(GLOB_RECURSE programs CONFIGURE_DEPENDS *_main.cpp)
foreach(program IN LISTS programs)
  get_filename_component(name "${program}" NAME_WE)
  string(REGEX REPLACE "_main$" "" name "${name}")
  add_executable(${name} "${program}")
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

include(sdk/sdk.cmake)

# The longest, so they start first.
if(TARGET _core)
  foreach(folder python sdk)
    add_test(NAME ${folder} COMMAND "${Python_EXECUTABLE}" -m pytest -q tests/${folder}
             WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${folder} PROPERTIES COST 1000 ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/python")
  endforeach()
endif()

if(Python_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET PATHS "${nanobind_folder}" NO_DEFAULT_PATH)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The module needs nanobind and the headers of Python 3.10 or later (on Debian: python3-dev)")
  endif()
  message(STATUS "Python's headers or nanobind were not found, so the Python module is left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(_core PRIVATE fusewright)
set_source_files_properties(module.cpp PROPERTIES COMPILE_DEFINITIONS "FUSEWRIGHT_VERSION=\"${PROJECT_VERSION}\"")

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION fusewright)
else()
  # In place, so that PYTHONPATH=python finds a whole package.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/python/fusewright")
endif()

cmake_minimum_required(VERSION 3.24)
project(fusewright VERSION 0.1.0 LANGUAGES CXX)

option(FUSEWRIGHT_TESTS "Build the C++ tests and the example" OFF)
option(FUSEWRIGHT_PYTHON "Build the Python module, if Python and nanobind are found" ${PROJECT_IS_TOP_LEVEL})

# Build scripts for YiRage choose back ends with these. Here one build has all, and finds each SDK when it runs.
foreach(name IN ITEMS CPU CUDA MACA)
  if(DEFINED USE_${name})
    message(STATUS "USE_${name} is not needed: one build serves every back end")
  endif()
endforeach()
foreach(name IN ITEMS ASCEND CUDNN MPS NKI)
  if(USE_${name})
    message(WARNING "USE_${name} is on, but Fusewright has no such back end; docs/backends.md lists those it has")
  endif()
endforeach()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Exactness checks and rounding emulation rely on each operation being rounded by itself.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)

find_package(Threads REQUIRED)
if(FUSEWRIGHT_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
endif()
include(cmake/json.cmake)
include(cmake/unity.cmake)

# Each prelude and script becomes "embedded/NAME.h", which defines fw::embedded::NAME.
file(GLOB_RECURSE preludes CONFIGURE_DEPENDS src/*.cuh src/*.inc src/*.py)
foreach(prelude IN LISTS preludes)
  get_filename_component(name "${prelude}" NAME_WE)
  set(header "${PROJECT_BINARY_DIR}/generated/embedded/${name}.h")
  add_custom_command(
    OUTPUT "${header}"
    COMMAND "${CMAKE_COMMAND}" "-DINPUT=${prelude}" "-DOUTPUT=${header}" "-DNAME=${name}"
            -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
    DEPENDS "${prelude}" cmake/embed.cmake)
  list(APPEND embedded "${header}")
endforeach()

# The chip files become "embedded/chips.h".
file(GLOB chips CONFIGURE_DEPENDS chips/*.chip)
set(header "${PROJECT_BINARY_DIR}/generated/embedded/chips.h")
add_custom_command(
  OUTPUT "${header}"
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/chips" "-DOUTPUT=${header}"
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_chips.cmake"
  DEPENDS ${chips} cmake/embed_chips.cmake)
list(APPEND embedded "${header}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(fusewright STATIC ${sources} ${embedded})
add_library(fusewright::fusewright ALIAS fusewright)
fusewright_batch(fusewright)
target_compile_features(fusewright INTERFACE cxx_std_20)
target_include_directories(fusewright PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                                      PRIVATE src "${PROJECT_BINARY_DIR}/generated")
target_link_libraries(fusewright PRIVATE Threads::Threads $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ${CMAKE_DL_LIBS})

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/package.cmake)
endif()

if(FUSEWRIGHT_PYTHON)
  add_subdirectory(python/bindings)
endif()

if(FUSEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

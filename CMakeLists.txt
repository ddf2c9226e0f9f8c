cmake_minimum_required(VERSION 3.24)
project(fusewright VERSION 0.1.0 LANGUAGES CXX)

option(FUSEWRIGHT_TESTS "Build the C++ tests and the example" OFF)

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
find_package(nlohmann_json REQUIRED)

# Each prelude becomes "embedded/NAME.h", which defines fw::embedded::NAME.
file(GLOB_RECURSE preludes CONFIGURE_DEPENDS src/*.cuh src/*.inc)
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

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(fusewright STATIC ${sources} ${embedded})
add_library(fusewright::fusewright ALIAS fusewright)
target_include_directories(fusewright PUBLIC include PRIVATE src "${PROJECT_BINARY_DIR}/generated")
target_link_libraries(fusewright PRIVATE Threads::Threads nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

if(FUSEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

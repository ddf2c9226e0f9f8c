# A stand-in for the SDKs of MACA and ROCm, for tests only. This folder serves as MACA_PATH and as ROCM_PATH.
set(sdk "${PROJECT_BINARY_DIR}/tests/sdk")
add_library(sdk_library MODULE sdk/sdk_library.cpp)
target_link_libraries(sdk_library PRIVATE test_support)

file(MAKE_DIRECTORY "${sdk}/lib" "${sdk}/llvm/bin" "${sdk}/mxgpu_llvm/bin")
file(CREATE_LINK "${CMAKE_CURRENT_LIST_DIR}/include" "${sdk}/include" SYMBOLIC)
foreach(link IN ITEMS lib/libmcruntime.so lib/libamdhip64.so)
  file(CREATE_LINK ../../libsdk_library.so "${sdk}/${link}" SYMBOLIC)
endforeach()
foreach(link IN ITEMS mxgpu_llvm/bin/mxcc llvm/bin/clang)
  file(CREATE_LINK ../../../sdk_compiler "${sdk}/${link}" SYMBOLIC)
endforeach()

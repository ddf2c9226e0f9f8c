# Script mode: writes OUTPUT, a header that lists the text of each chip file in FOLDER as fw::embedded::chips.
file(GLOB files "${FOLDER}/*.chip")
foreach(file IN LISTS files)
  file(READ "${file}" text)
  string(APPEND texts "R\"embedded(${text})embedded\",\n")
endforeach()
file(WRITE "${OUTPUT}" "#pragma once
#include <string_view>
namespace fw::embedded {
inline constexpr std::string_view chips[] = {
${texts}};
}
")

# Script mode: writes OUTPUT, a header that holds the text of INPUT as fw::embedded::NAME.
file(READ "${INPUT}" text)
file(WRITE "${OUTPUT}" "#pragma once
#include <string_view>
namespace fw::embedded {
inline constexpr std::string_view ${NAME} = R\"embedded(${text})embedded\";
}
")

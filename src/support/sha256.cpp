#include "support/sha256.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace fw {
namespace {

using Word = std::uint32_t;
using State = std::array<Word, 8>;
constexpr std::size_t block_bytes = 64;

/// The standard takes its constants from the fractions of the square and cube roots of the first primes.
struct Constants {
  State start{};
  std::array<Word, 64> rounds{};
};

Word fraction_bits(double value) { return static_cast<Word>((value - std::floor(value)) * 0x1p32); }

bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

Constants derive_constants() {
  Constants constants;
  std::size_t found = 0;
  for (int number = 2; found < constants.rounds.size(); ++number) {
    if (!is_prime(number)) continue;
    if (found < constants.start.size()) constants.start[found] = fraction_bits(std::sqrt(number));
    constants.rounds[found++] = fraction_bits(std::cbrt(number));
  }
  return constants;
}

void absorb(State& state, std::string_view block, const Constants& constants) {
  std::array<Word, 64> words{};
  for (std::size_t i = 0; i < block_bytes; ++i) {
    words[i / 4] = (words[i / 4] << 8U) | static_cast<unsigned char>(block[i]);
  }
  for (std::size_t i = 16; i < words.size(); ++i) {
    const Word far = words[i - 15];
    const Word near = words[i - 2];
    words[i] = words[i - 16] + words[i - 7] + (std::rotr(far, 7) ^ std::rotr(far, 18) ^ (far >> 3U)) +
               (std::rotr(near, 17) ^ std::rotr(near, 19) ^ (near >> 10U));
  }
  State mixed = state;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const auto [a, b, c, d, e, f, g, h] = mixed;
    const Word first = h + (std::rotr(e, 6) ^ std::rotr(e, 11) ^ std::rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                       constants.rounds[i] + words[i];
    const Word second = (std::rotr(a, 2) ^ std::rotr(a, 13) ^ std::rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    mixed = {first + second, a, b, c, d + first, e, f, g};
  }
  for (std::size_t i = 0; i < state.size(); ++i) state[i] += mixed[i];
}

}  // namespace

std::string sha256(std::string_view bytes) {
  static const Constants constants = derive_constants();
  State state = constants.start;
  const auto absorb_blocks = [&](std::string_view text) {
    for (; text.size() >= block_bytes; text.remove_prefix(block_bytes)) absorb(state, text, constants);
    return text;
  };

  std::string tail = std::string(absorb_blocks(bytes)) + '\x80';
  while (tail.size() % block_bytes != block_bytes - 8) tail += '\0';
  const std::uint64_t bits = bytes.size() * 8;
  for (unsigned shift = 64; shift != 0; shift -= 8) tail += static_cast<char>(bits >> (shift - 8));
  absorb_blocks(tail);

  std::string digest;
  for (const Word word : state) {
    for (unsigned shift = 32; shift != 0; shift -= 4) digest += "0123456789abcdef"[(word >> (shift - 4)) & 15U];
  }
  return digest;
}

}  // namespace fw

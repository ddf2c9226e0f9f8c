#include "verify/rows.h"

#include <array>
#include <cstring>

// One build serves every x86 processor, so these loops are compiled twice and chosen when the library is loaded.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define FW_VECTOR_LOOPS __attribute__((target_clones("avx2", "default"), flatten))
#else
#define FW_VECTOR_LOOPS
#endif

namespace fw {
namespace {

using u32 = std::uint32_t;

/// Iterations must be independent. Batches of a fixed length are what compilers vectorise at -O2.
template <class Body>
void each(i64 count, Body body) {
  constexpr int batch = 16;
  i64 first = 0;
  for (; first + batch <= count; first += batch) {
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
    for (int i = 0; i < batch; ++i) body(first + i);
  }
  for (; first < count; ++first) body(first);
}

template <class T>
T element_at(const void* data, i64 offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + (offset * static_cast<i64>(sizeof(T))), sizeof(T));
  return value;
}

template <class Stored, class T, class Convert>
void convert_row(const void* data, i64 offset, i64 step, i64 count, T* row, Convert convert) {
  if (step == 1) return each(count, [=](i64 i) { row[i] = convert(element_at<Stored>(data, offset + i)); });
  for (i64 i = 0; i < count; ++i) row[i] = convert(element_at<Stored>(data, offset + (i * step)));
}

/// Without branches, and without arithmetic on subnormal floats, which is slow.
float from_float16(u32 bits) {
  const u32 magnitude = bits & 0x7FFFU;
  const u32 is_subnormal = 0U - static_cast<u32>(magnitude < 0x400U);
  const u32 is_special = 0U - static_cast<u32>(magnitude >= 0x7C00U);
  const u32 normal = ((magnitude << 13U) + (112U << 23U)) | (is_special & 0x7F800000U);
  const auto subnormal = std::bit_cast<u32>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((normal & ~is_subnormal) | (subnormal & is_subnormal) | ((bits & 0x8000U) << 16U));
}

i64 wrapping_fma(i64 sum, i64 a, i64 b) {
  return static_cast<i64>(static_cast<u64>(sum) + (static_cast<u64>(a) * static_cast<u64>(b)));
}

template <class Bits>
i64 count_all_ones(const void* data, i64 offset, i64 count) {
  i64 found = 0;
  each(count, [&](i64 i) { found += element_at<Bits>(data, offset + i) == static_cast<Bits>(-1) ? 1 : 0; });
  return found;
}

}  // namespace

FW_VECTOR_LOOPS void read_row(DType dtype, const void* data, i64 offset, i64 step, i64 count, double* row) {
  const auto from_bfloat16 = [](u32 bits) { return std::bit_cast<float>(bits << 16U); };
  switch (dtype) {
    case DType::Float16:
      return convert_row<std::uint16_t>(data, offset, step, count, row, [](u32 bits) { return from_float16(bits); });
    case DType::BFloat16: return convert_row<std::uint16_t>(data, offset, step, count, row, from_bfloat16);
    case DType::Float32: return convert_row<float>(data, offset, step, count, row, [](float value) { return value; });
    default: break;
  }
  static const auto float8_values = [] {
    std::array<double, 256> values{};
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto bits = static_cast<std::uint8_t>(i);
      values.at(i) = read_element(DType::Float8E4M3, &bits, 0);
    }
    return values;
  }();
  convert_row<std::uint8_t>(data, offset, step, count, row, [](std::uint8_t bits) { return float8_values[bits]; });
}

FW_VECTOR_LOOPS void read_row(DType dtype, const void* data, i64 offset, i64 step, i64 count, i64* row) {
  const auto widen = [](i64 value) { return value; };
  switch (dtype) {
    case DType::Int8: return convert_row<std::int8_t>(data, offset, step, count, row, widen);
    case DType::UInt8: return convert_row<std::uint8_t>(data, offset, step, count, row, widen);
    case DType::Int32: return convert_row<std::int32_t>(data, offset, step, count, row, widen);
    case DType::Int64: return convert_row<i64>(data, offset, step, count, row, widen);
    default: return convert_row<std::uint8_t>(data, offset, step, count, row, [](i64 byte) { return byte != 0; });
  }
}

FW_VECTOR_LOOPS void operate_on_row(Op op, const double* a, const double* b, i64 count, double* row) {
  switch (op) {
    case Op::Add: return each(count, [=](i64 i) { row[i] = a[i] + b[i]; });
    case Op::Sub: return each(count, [=](i64 i) { row[i] = a[i] - b[i]; });
    case Op::Mul: return each(count, [=](i64 i) { row[i] = a[i] * b[i]; });
    default:
      for (i64 i = 0; i < count; ++i) row[i] = evaluate_real(op, a[i], b[i]);
  }
}

void operate_on_row(Op op, const i64* a, const i64* b, i64 count, i64* row) {
  for (i64 i = 0; i < count; ++i) row[i] = evaluate_integer(op, a[i], b[i]);
}

void divide_row(const double* divisors, i64 count, double* row) {
  each(count, [=](i64 i) { row[i] /= divisors[i]; });
}

FW_VECTOR_LOOPS void round_row_to_float32(double* row, i64 count) {
  each(count, [=](i64 i) { row[i] = static_cast<float>(row[i]); });
}

FW_VECTOR_LOOPS void add_multiple(double factor, const double* row, i64 count, bool in_float32, double* sums) {
  if (in_float32) return each(count, [=](i64 i) { sums[i] = static_cast<float>(sums[i] + (factor * row[i])); });
  each(count, [=](i64 i) { sums[i] += factor * row[i]; });
}

FW_VECTOR_LOOPS void add_multiple(i64 factor, const i64* row, i64 count, bool /*in_float32*/, i64* sums) {
  each(count, [=](i64 i) { sums[i] = wrapping_fma(sums[i], factor, row[i]); });
}

double add_all(double sum, double factor, const double* row, i64 count, bool in_float32) {
  if (in_float32) {
    auto narrow = static_cast<float>(sum);
    for (i64 i = 0; i < count; ++i) narrow += static_cast<float>(factor * row[i]);
    return narrow;
  }
  for (i64 i = 0; i < count; ++i) sum += factor * row[i];
  return sum;
}

FW_VECTOR_LOOPS i64 add_all(i64 sum, i64 factor, const i64* row, i64 count, bool /*in_float32*/) {
  u64 total = 0;
  each(count, [&](i64 i) { total += static_cast<u64>(row[i]); });
  return wrapping_fma(sum, factor, static_cast<i64>(total));
}

FW_VECTOR_LOOPS i64 count_poison(DType dtype, const void* data, i64 offset, i64 count) {
  if (dtype == DType::Float32) return count_all_ones<u32>(data, offset, count);
  return is_half(dtype) ? count_all_ones<std::uint16_t>(data, offset, count)
                        : count_all_ones<std::uint8_t>(data, offset, count);
}

}  // namespace fw

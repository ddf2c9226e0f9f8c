// The matrix instructions, with the fragment and shared-memory layouts of the PTX ISA.

#include <bit>
#include <cstring>
#include <functional>
#include <span>

#include "emulator/cluster.h"
#include "support/dtype.h"

namespace fw::emulator {
namespace {

constexpr int matrix_lanes = 32;
/// What an accumulator register holds while a product owns it: a NaN that no arithmetic makes.
constexpr u32 register_poison = 0x7fc0dead;

float float_of_f16(u16 bits) {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (int i = 0; i < count_of(values); ++i) {
      const auto pattern = static_cast<u16>(i);
      values[i] = static_cast<float>(read_element(DType::Float16, &pattern, 0));
    }
    return values;
  }();
  return table[bits];
}

float float_of_f8(u8 bits) { return static_cast<float>(read_element(DType::Float8E4M3, &bits, 0)); }

float widen(u16 bits, bool bfloat) { return bfloat ? std::bit_cast<float>(u32{bits} << 16U) : float_of_f16(bits); }

template <DType Narrow>
u16 narrow(float value) {
  u16 bits = 0;
  write_element(Narrow, &bits, 0, value);
  return bits;
}

template <class Operands>
Operands& operands_of(const Thread& thread, int lane) {
  return *static_cast<Operands*>(thread.warp->lanes[lane].operands);
}

bool gather_for_matrix(Thread& thread, void* operands) {
  check(cluster().grid.options.lanes == matrix_lanes, "it needs warps of 32 lanes");
  return gather_warp(thread, operands);
}

/// Eight 16-bit elements that lie together in shared memory.
using Row = std::array<u16, 8>;

Row read_row(const Thread& thread, u32 address, Instruction instruction, Moment moment) {
  const u32 offset = shared_offset(*thread.block, address, 16, 16);
  note_read(thread, offset, 16, instruction, moment);
  Row row;
  std::memcpy(row.data(), &thread.block->shared[offset], 16);
  return row;
}

struct MatrixLoad {
  u32* to;
  u32 row;
};

/// Of each matrix, lane `4 * r + c` gets elements `2 * c` and `2 * c + 1` of row `r`, or if transposed, of column `r`.
void load_matrices(int line, u32* to, u32 row, int count, bool transposed) {
  Thread& thread = enter("load_matrices", line);
  MatrixLoad mine{to, row};
  const Moment moment = {thread.view.own[View::MatrixLoads].agent, ++thread.view.own[View::MatrixLoads].time};
  if (!gather_for_matrix(thread, &mine)) return;
  for (int matrix = 0; matrix < count; ++matrix) {
    std::array<Row, 8> rows;
    for (int r = 0; r < 8; ++r) {
      rows[r] =
          read_row(thread, operands_of<MatrixLoad>(thread, (8 * matrix) + r).row, Instruction::MatrixLoad, moment);
    }
    for (int lane = 0; lane < matrix_lanes; ++lane) {
      const auto element = [&](int c) -> u32 { return transposed ? rows[c][lane / 4] : rows[lane / 4][c]; };
      operands_of<MatrixLoad>(thread, lane).to[matrix] = element(lane % 4 * 2) | (element((lane % 4 * 2) + 1) << 16U);
    }
  }
}

/// One row of A, or one column of B: the 16 elements along the reduced axis.
using Line = std::array<float, 16>;

/// Adds a warp's 16 rows of A * B to one lane's accumulators. Each 8 columns take four of them: two neighbours in row
/// `lane / 4`, and the two that lie 8 rows below.
void accumulate(float* d, int lane, const Line* a, const Line* b, int columns) {
  for (int i = 0; i < columns / 2; ++i) {
    const Line& row = a[(lane / 4) + (i / 2 % 2 * 8)];
    const Line& column = b[(i / 4 * 8) + (lane % 4 * 2) + (i % 2)];
    std::array<float, 4> sums{};
    for (int k = 0; k < 16; k += 4) {
      for (int j = 0; j < 4; ++j) sums[j] += row[k + j] * column[k + j];
    }
    d[i] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
}

/// Two neighbours along the reduced axis, in the lower or upper half of a line.
void unpack(Line& into, int lane, int half, u32 pair, bool bfloat) {
  into[(half * 8) + (lane % 4 * 2)] = widen(static_cast<u16>(pair), bfloat);
  into[(half * 8) + (lane % 4 * 2) + 1] = widen(static_cast<u16>(pair >> 16U), bfloat);
}

/// The 16 rows of A, from the four words that each lane holds.
template <class Operands>
std::vector<Line> held_rows(const Thread& thread, bool bfloat) {
  std::vector<Line> rows(16);
  for (int lane = 0; lane < matrix_lanes; ++lane) {
    for (int i = 0; i < 4; ++i)
      unpack(rows[(lane / 4) + (i % 2 * 8)], lane, i / 2, operands_of<Operands>(thread, lane).held[i], bfloat);
  }
  return rows;
}

struct WarpProduct {
  float* d;
  const u32* held;
  const u32* b;
};

void warp_multiply(int line, float* d, const u32* a, const u32* b, bool bfloat) {
  Thread& thread = enter("warp_multiply", line);
  WarpProduct mine{d, a, b};
  if (!gather_for_matrix(thread, &mine)) return;
  const std::vector<Line> rows = held_rows<WarpProduct>(thread, bfloat);
  std::array<Line, 8> columns;
  for (int lane = 0; lane < matrix_lanes; ++lane) {
    for (int i = 0; i < 2; ++i) unpack(columns[lane / 4], lane, i, operands_of<WarpProduct>(thread, lane).b[i], bfloat);
  }
  for (int lane = 0; lane < matrix_lanes; ++lane) {
    accumulate(operands_of<WarpProduct>(thread, lane).d, lane, rows.data(), columns.data(), 8);
  }
}

/// An operand of a warp-group product. `mn` counts the rows of A, or the columns of B.
struct Descriptor {
  u32 start = 0;
  u32 leading_bytes = 0;
  u32 stride_bytes = 0;
  u32 swizzle_bytes = 16;

  /// The address of the element and the seven that follow it along the reduced axis, before the swizzle.
  [[nodiscard]] u32 k_major(u32 mn, u32 k) const {
    const u32 next_half = swizzle_bytes == 16 ? leading_bytes : 16;
    return start + (mn / 8 * stride_bytes) + (mn % 8 * swizzle_bytes) + (k / 8 * next_half);
  }

  /// The same where the seven follow along `mn`. Without a swizzle, the two offsets trade roles.
  [[nodiscard]] u32 mn_major(u32 mn, u32 k) const {
    const u32 width = swizzle_bytes / 2;
    const u32 next_mn = swizzle_bytes == 16 ? stride_bytes : leading_bytes;
    const u32 next_k = swizzle_bytes == 16 ? leading_bytes : stride_bytes;
    return start + (mn / width * next_mn) + (mn % width * 2) + (k / 8 * next_k) + (k % 8 * swizzle_bytes);
  }
};

Descriptor decode(u64 bits, bool transposed, int extent) {
  constexpr u64 field = 0x3fff;
  constexpr u64 defined = field | (field << 16U) | (field << 32U) | (u64{3} << 62U);
  check((bits & ~defined) == 0, "a descriptor has reserved bits or a base offset set");
  constexpr u32 swizzles[] = {16, 128, 64, 32};
  const auto bytes_at = [&](u32 shift) { return static_cast<u32>((bits >> shift) & field) * 16; };
  const Descriptor descriptor{bytes_at(0), bytes_at(16), bytes_at(32), swizzles[bits >> 62U]};
  const u32 span = descriptor.swizzle_bytes;
  const u32 used = transposed ? std::min<u32>(span, 2 * extent) : 32;
  check(span == 16 || (descriptor.start % (8 * span)) + used <= span,
        "misaligned: a descriptor starts {} bytes into a {}-byte swizzle's pattern, and must keep within its first row",
        descriptor.start % (8 * span), span);
  return descriptor;
}

/// What a 16-bit unit of an operand stands for.
using Widen = std::function<float(u16)>;

/// Lines [first, first + count) of an operand that has `extent` of them.
std::vector<Line> read_operand(const Thread& thread, u64 bits, bool transposed, const Widen& widen, int extent,
                               int first, int count) {
  const Descriptor descriptor = decode(bits, transposed, extent);
  const Moment moment = {thread.view.own[View::Products].agent, thread.committed_products + 1};
  // A descriptor has no room for the rank, and always means the block's own memory.
  const u32 window = thread.block->shared_base() & 0xff000000U;
  std::vector<Line> lines(count);
  for (int mn = 0; mn < count; mn += transposed ? 8 : 1) {
    for (int k = 0; k < 16; k += transposed ? 1 : 8) {
      const u32 plain = transposed ? descriptor.mn_major(first + mn, k) : descriptor.k_major(first + mn, k);
      const u32 address = window + swizzled(plain, static_cast<int>(descriptor.swizzle_bytes));
      const Row row = read_row(thread, address, Instruction::Product, moment);
      for (int i = 0; i < 8; ++i) (transposed ? lines[mn + i][k] : lines[mn][k + i]) = widen(row[i]);
    }
  }
  return lines;
}

void check_untouched(const Accumulator& accumulator) {
  for (int i = 0; i < count_of(accumulator.values); ++i) {
    check(std::bit_cast<u32>(accumulator.registers[i]) == register_poison,
          "accumulator {} was written while a product was in flight", i);
  }
}

/// Takes the registers away from the thread, unless an earlier product of the same shape has them.
Accumulator& claim(Thread& thread, float* registers, int count) {
  for (Accumulator& held : thread.accumulators) {
    if (registers + count <= held.registers || held.registers + held.values.size() <= registers) continue;
    check(held.registers == registers && count_of(held.values) == count,
          "its accumulators overlap those of another shape that is in flight");
    check_untouched(held);
    return held;
  }
  check(thread.products_begun, "begin_products must come before a product takes its accumulators");
  thread.accumulators.push_back({registers, {registers, registers + count}});
  std::fill_n(registers, count, std::bit_cast<float>(register_poison));
  return thread.accumulators.back();
}

struct GroupProduct {
  float* sums;
  /// Null where A is in shared memory.
  const u32* held;
  u64 a;
  u64 b;
};

/// Takes the accumulators and waits for the warp. True in the lane that acts for all.
bool start_group_product(Thread& thread, float* d, int n, bool replaces, GroupProduct& mine) {
  check(round_up(thread.index + 1, 128) <= cluster().grid.launch.threads, "its group of four warps is incomplete");
  Accumulator& accumulator = claim(thread, d, n / 2);
  accumulator.last_group = thread.committed_products + 1;
  if (replaces) std::ranges::fill(accumulator.values, 0.0F);
  mine.sums = accumulator.values.data();
  if (!gather_for_matrix(thread, &mine)) return false;
  thread.warp->products_issued = hash_of(thread.warp->products_issued, thread.line, mine.a, mine.b);
  return true;
}

int first_row(const Thread& thread) { return thread.index % 128 / matrix_lanes * 16; }

void accumulate_group(const Thread& thread, const GroupProduct& mine, const std::vector<Line>& rows,
                      const std::vector<Line>& columns) {
  for (int lane = 0; lane < matrix_lanes; ++lane) {
    const auto& given = operands_of<GroupProduct>(thread, lane);
    check(given.a == mine.a && given.b == mine.b, "lane {} gives other descriptors", lane);
    accumulate(given.sums, lane, rows.data(), columns.data(), count_of(columns));
  }
}

void group_multiply(int line, float* d, const u32* held, unsigned long long a, unsigned long long b, int n, bool bfloat,
                    bool transpose_a, bool transpose_b, bool replaces) {
  Thread& thread = enter("group_multiply", line);
  GroupProduct mine{nullptr, held, a, b};
  if (!start_group_product(thread, d, n, replaces, mine)) return;
  const Widen number = [&](u16 bits) { return widen(bits, bfloat); };
  accumulate_group(thread, mine,
                   held != nullptr ? held_rows<GroupProduct>(thread, bfloat)
                                   : read_operand(thread, a, transpose_a, number, 64, first_row(thread), 16),
                   read_operand(thread, b, transpose_b, number, n, 0, n));
}

/// Its 32 bytes of depth lie as 16 wider elements do. The sums keep 14 bits, as the card's are reported to.
void group_multiply_fp8(int line, float* d, unsigned long long a, unsigned long long b, int n, bool replaces) {
  Thread& thread = enter("group_multiply_fp8", line);
  GroupProduct mine{nullptr, nullptr, a, b};
  if (!start_group_product(thread, d, n, replaces, mine)) return;
  for (const unsigned shift : {0U, 8U}) {
    const Widen number = [&](u16 bits) { return float_of_f8(static_cast<u8>(bits >> shift)); };
    accumulate_group(thread, mine, read_operand(thread, a, false, number, 64, first_row(thread), 16),
                     read_operand(thread, b, false, number, n, 0, n));
  }
  for (int lane = 0; lane < matrix_lanes; ++lane) {
    for (float& sum : std::span(operands_of<GroupProduct>(thread, lane).sums, n / 2))
      sum = std::bit_cast<float>(std::bit_cast<u32>(sum) & ~0x3ffU);
  }
}

void gather_group(Thread& thread) {
  if (gather_for_matrix(thread, nullptr))
    thread.warp->products_issued = hash_of(thread.warp->products_issued, thread.line);
}

void begin_products(int line) {
  Thread& thread = enter("begin_products", line);
  gather_group(thread);
  thread.products_begun = true;
}

void commit_products(int line) {
  Thread& thread = enter("commit_products", line);
  gather_group(thread);
  ++thread.committed_products;
}

void wait_products(int line, int pending) {
  Thread& thread = enter("wait_products", line);
  gather_group(thread);
  u32& finished = thread.view.own[View::Products].time;
  finished = static_cast<u32>(std::max<i64>(finished, i64{thread.committed_products} - pending));
  std::erase_if(thread.accumulators, [&](const Accumulator& accumulator) {
    if (accumulator.last_group > finished) return false;
    check_untouched(accumulator);
    std::ranges::copy(accumulator.values, accumulator.registers);
    thread.products_begun = false;
    return true;
  });
}

}  // namespace

void install_matrices(Hooks& hooks) {
  hooks.float_of_f16 = float_of_f16;
  hooks.float_of_f8 = float_of_f8;
  hooks.f16_of_float = narrow<DType::Float16>;
  hooks.bf16_of_float = narrow<DType::BFloat16>;
  hooks.load_matrices = load_matrices;
  hooks.warp_multiply = warp_multiply;
  hooks.begin_products = begin_products;
  hooks.group_multiply = group_multiply;
  hooks.group_multiply_fp8 = group_multiply_fp8;
  hooks.commit_products = commit_products;
  hooks.wait_products = wait_products;
}

}  // namespace fw::emulator


// Codes that share a word of memory. The first lies in its lowest bits.

namespace fw_kernel {
namespace {

/// A field for each of `count` lanes, from adjacent words, in the lowest bits of the lane. `shifts` say where each lies
/// in its four bytes.
template <int FieldBits, class Word>
FW_INLINE Ints load_fields(const Word* from, int count, Ints shifts) {
  constexpr int lanes_per_int = 32 / FieldBits;
  int words[ceil_div(lanes, lanes_per_int)] = {};
  if (count == lanes) {
    __builtin_memcpy(words, from, lanes * FieldBits / 8);
  } else {
    copy_elements<u8>(words, from, count * FieldBits / 8);
  }
  Ints spread = splat(words[0]);
  FW_UNROLL for (int i = 1; i * lanes_per_int < lanes; ++i) {
    spread = lane_numbers() < i * lanes_per_int ? spread : splat(words[i]);
  }
  return spread >> shifts;
}

/// `Parts` codes of four bits for each lane.
template <int Parts>
FW_INLINE Bits load_bundle(const void* from, int count) {
  if constexpr (Parts == 8) {
    return (Bits)load<Int32>((const int*)from, count);
  } else if constexpr (Parts == 4) {
    return widen(count == lanes ? read((const u16*)from) : read_first((const u16*)from, count));
  } else {
    return (Bits)load<UInt8>((const u8*)from, count);
  }
}

/// Gives each row of the other side of a product the order in which bundles are decoded.
template <int Parts>
void order_like_parts(float* tile, i64 rows, i64 length, i64 pitch) {
  for (i64 row = 0; row < rows; ++row) {
    for (float* bundle = tile + row * pitch; bundle < tile + row * pitch + length; bundle += Parts * lanes) {
      Reals vectors[Parts];
      FW_UNROLL for (int part = 0; part < Parts; ++part) {
        vectors[part] = gather<Float32>(lanes, [=](int lane) { return bundle[lane * Parts + part]; });
      }
      FW_UNROLL for (int part = 0; part < Parts; ++part) write(bundle + part * lanes, vectors[part]);
    }
  }
}

FW_INLINE Ints part_bits(Bits bundle, int part) { return (Ints)(bundle >> (4 * part)); }

/// No constant, or compilers would set these bits again for each part.
__attribute__((used)) unsigned exponent_bits = 0x7f800000U;

/// A part's code is cut out where it lies, by one mask that also leaves the exponent of a float in which that place is
/// worth 1. The result is the code, raised by a power of two.
template <int Flip>
FW_INLINE Reals raised_code(Bits bundle, int part) {
  const Bits four_codes = (bundle >> (part / 4 * 16) | exponent_bits) ^ (Flip * 0x1111U);
  return (Reals)(four_codes & ((150U - part % 4 * 4) << 23 | 15U << (part % 4 * 4)));
}

constexpr float raised(int whole, int part) { return whole + (1 << (23 - part % 4 * 4)); }

/// `(code ^ Flip) - Bias`, exactly.
template <int Flip, int Bias>
FW_INLINE Reals part_value(Bits bundle, int part) {
  return raised_code<Flip>(bundle, part) - raised(Bias, part);
}

/// Each usual zero point, raised for each part.
constexpr struct Offsets {
  static constexpr int zeros = 17;
  alignas(Reals) float at[zeros * 4 * lanes] = {};

  constexpr Offsets() {
    for (int i = 0; i < zeros * 4 * lanes; ++i) at[i] = raised(i / (4 * lanes), i / lanes);
  }
} offsets;

/// The bits of the result say at which byte a zero point's offsets start. It is NaN if there are none.
FW_INLINE Reals offsets_of(Reals zero) {
  const Ints whole = convert<Ints>(at_most(Offsets::zeros - 1, zero > 0 ? zero : Reals{}));
  return (Reals)(whole * int(4 * sizeof(Reals)) | (convert<Reals>(whole) != zero));
}

/// The code less a zero point, exactly.
template <int Place = 0>
FW_INLINE Reals part_less(Bits bundle, int part, Reals offsets_of_zero) {
  if constexpr (Place < 3) {
    if (part % 4 != Place) return part_less<Place + 1>(bundle, part, offsets_of_zero);
  }
  const char* first = (const char*)offsets.at + ((Bits)offsets_of_zero)[0];
  Reals x = raised_code<0>(bundle, part);
#if defined(FW_X86)
  // Left to itself, a compiler holds the offsets or their addresses in registers, and runs out of them.
  asm("vsubps %c2(%1), %0, %0" : "+v"(x) : "r"(first), "i"(Place * sizeof x));
  return x;
#else
  return x - ((const Reals*)first)[Place];
#endif
}

struct Table {
  float at[16];
};

/// The entry that the lowest four bits of each lane name.
template <bool TopBitNegates>
FW_INLINE Reals look_up(Ints code, const Table& table) {
#if defined(FW_X86)
  const auto permuted = [=](Reals entries) FW_LAMBDA {
    Reals x;
    asm("vpermps %2, %1, %0" : "=v"(x) : "v"(code), "v"(entries));
    return x;
  };
  if constexpr (lanes == 16) {
    return permuted(read(table.at));
  } else if constexpr (TopBitNegates) {
    // Each entry undoes what the code's other bits do to it.
    return (Reals)((Bits)permuted((Reals)((Bits)read(table.at) ^ (Bits)lane_numbers() << 28)) ^ (Bits)code << 28);
  } else {
    return (Ints)((Bits)code << 28) < 0 ? permuted(read(table.at + 8)) : permuted(read(table.at));
  }
#elif defined(FW_NEON)
  // Bytes are looked up in each quarter of the table, and those that lie in another are left as they are.
  const Bits bytes = ((Bits)code & 15) * 0x04040404U + 0x03020100U;
  Reals x;
  asm("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(x) : "w"(read(table.at)), "w"(bytes));
  FW_UNROLL for (unsigned quarter = 1; quarter < 4; ++quarter) {
    const Bits within = bytes ^ quarter * 0x10101010U;
    asm("tbx %0.16b, {%1.16b}, %2.16b" : "+w"(x) : "w"(read(table.at + 4 * quarter)), "w"(within));
  }
  return x;
#else
  return gather<Float32>(lanes, [&](int lane) { return table.at[code[lane] & 15]; });
#endif
}

/// The entry for one part of a whole bundle, in a table whose entries fit bfloat16.
template <int Parts>
FW_INLINE Reals look_up_short(const void* from, int part, const Table& table) {
#if defined(FW_AVX2)
  // Byte shuffles look up all parts at once, and compilers share what the parts have in common.
  const auto bytes = [](auto at) FW_LAMBDA {
    Bytes all{};
    FW_UNROLL for (int i = 0; i < 32; ++i) all[i] = at(i);
    return all;
  };
  const auto plane = [&](int shift) FW_LAMBDA {
    return bytes([&](int i) FW_LAMBDA { return ((Bits)splat(table.at[i % 16]))[0] >> shift; });
  };
  // Each half has the bytes of its four lanes twice: for their low codes, and then for their high ones.
  const Bytes twice = __builtin_ia32_pshufb256(
      in_both_halves<4 * Parts>(from), bytes([](int i) FW_LAMBDA { return (i / 16 * 8 + i % 8) * Parts / 4; }));
  const Bytes codes = (Bytes)((Bits)twice >> (Bits)(lane_numbers() & 2) * 2 & 0x0f0f0f0fU);
  const Bytes low = __builtin_ia32_pshufb256(plane(16), codes), high = __builtin_ia32_pshufb256(plane(24), codes);
  Bits pairs;
  if (part % 2 == 0) {
    asm("vpunpcklbw %2, %1, %0" : "=x"(pairs) : "x"(low), "x"(high));
  } else {
    asm("vpunpckhbw %2, %1, %0" : "=x"(pairs) : "x"(low), "x"(high));
  }
  return (Reals)(part < 2 ? pairs << 16 : pairs & 0xffff0000U);
#else
  return look_up<false>(part_bits(load_bundle<Parts>(from, lanes), part), table);
#endif
}

}  // namespace
}  // namespace fw_kernel

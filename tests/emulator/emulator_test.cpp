#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "emulator/emulated_device.h"
#include "emulator/prelude.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"

namespace fw {
namespace {

constexpr int side = 64;
constexpr int input_elements = 2 * side * side;
constexpr int output_elements = side * side;

/// Two 64x64 matrices of small integers, one after the other.
float input_at(int offset) { return static_cast<float>(static_cast<int>(hash_of(1, offset) % 9) - 4); }

TensorMapLayout boxes_of(int swizzle_bytes) {
  return {
      0, 0, 2, {side, side, 2, 1}, {2, 2 * side, 2 * side * side, 16}, {swizzle_bytes / 2, side, 1, 1}, swizzle_bytes};
}

/// A small kernel whose `code` sees `in`, `out`, `map`, the thread `t`, the block `b`, and shared memory at `s`.
struct Trial {
  std::string code;
  int threads = 128;
  int cluster = 1;
  bool dependent = false;
  TensorMapLayout map = boxes_of(128);
  EmulatorOptions options;
};

std::vector<float> run(const Trial& trial) {
  KernelSource source{"trial"};
  source.body = R"(using namespace fw; struct Arguments { TensorMap map; const u16* in; float* out; };
      FW_DEVICE void put(u32 at, float value) { store_shared<1, float>(at, {value}); }
      FW_DEVICE float get(u32 at) { return load_shared<1, float>(at).at[0]; }
      FW_DEVICE u64 describe(u32 at, u64 leading, u64 stride, u64 swizzle) {
        return (at & 0x3ffff) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62; }
      FW_KERNEL(256, 1) trial(FW_PARAMETER Arguments arguments) {
        const int t = thread_index(), b = block_index(); const u32 s = shared_base(), bar = s + 16384;
        const u16* in = arguments.in; const TensorMap* map = &arguments.map;
        auto out = [&](int at, float value) { store_global<1, float>(arguments.out + at, {value}); };
        auto set_up = [&] { if (t == 0) init_barrier(bar, 1), fence_async_proxy(); sync_block(); };
        float d[32] = {}; const u64 plain = describe(s, 128, 256, 0);
      )" + trial.code +
                "}";
  source.launch = {2, trial.cluster, trial.threads, trial.cluster, 16384 + 16, trial.dependent, false, {trial.map}};

  const auto device = emulated_device(trial.options);
  static std::map<std::string, std::string> binaries;
  if (!binaries.contains(source.body)) binaries[source.body] = device->compile(source);
  std::vector<std::uint16_t> input(input_elements);
  for (int i = 0; i < input_elements; ++i) write_element(DType::Float16, input.data(), i, input_at(i));
  std::vector<float> output(output_elements);
  const Allocation in = device->allocate(2 * input_elements);
  const Allocation out = device->allocate(4 * output_elements);
  device->upload(in.get(), input.data(), 2 * input_elements);
  void* const arguments[] = {in.get(), out.get()};
  device->load(binaries[source.body], source.name, source.launch)->launch(arguments, {});
  device->download(output.data(), out.get(), 4 * output_elements);
  return output;
}

void expect_fault(const Trial& trial, const std::string& cause) {
  try {
    run(trial);
    ADD_FAILURE() << "no fault in: " << trial.code;
  } catch (const BackendError& error) {
    EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << trial.code << "\n" << error.what();
  }
}

/// Expects A * B in the first rows and columns. `k_major` says that the rows in memory run along the reduced axis.
void expect_product(const std::vector<float>& output, int rows, int columns, int depth, bool a_k_major,
                    bool b_k_major) {
  const auto element = [](int base, int mn, int k, bool k_major) {
    return input_at(base + (k_major ? (mn * side) + k : (k * side) + mn));
  };
  for (int m = 0; m < rows; ++m) {
    for (int n = 0; n < columns; ++n) {
      float sum = 0;
      for (int k = 0; k < depth; ++k) sum += element(0, m, k, a_k_major) * element(side * side, n, k, b_k_major);
      ASSERT_EQ(output[(m * side) + n], sum) << m << ", " << n;
    }
  }
}

TEST(Emulator, HasEveryWrapperOfTheRealPreludes) {
  const std::string mine = emulator::host_source({"k"}, true);
  int wrappers = 0;
  for (const char* name : {"cuda", "hopper"}) {
    const std::string real = read_file(format("src/codegen/gpu/preludes/{}.cuh", name));
    for (auto at = real.find("\nFW_DEVICE"); at != std::string::npos;
         at = real.find("\nFW_DEVICE", at + 1), ++wrappers) {
      const auto end = real.find('(', at);
      const auto begin = real.rfind(' ', end);
      EXPECT_NE(mine.find(real.substr(begin, end + 1 - begin)), std::string::npos) << real.substr(begin, end - begin);
    }
  }
  EXPECT_GT(wrappers, 30);
}

TEST(Emulator, ShufflesAndBarriersSumABlockWith32And64Lanes) {
  for (const int lanes : {32, 64}) {
    const std::string code = format(R"(constexpr int lanes = {}; float sum = t;
        for (int mask = 1; mask < lanes; mask *= 2) sum += shuffle_xor(sum, mask);
        if (t % lanes == 0) put(s + t / lanes * 4, sum);
        sync_block();
        sum = 0;
        for (int warp = 0; warp < 128 / lanes; ++warp) sum += get(s + warp * 4);
        out(t, sum);)",
                                    lanes);
    EXPECT_EQ(run({.code = code, .options = {.lanes = lanes}})[77], 127 * 64);
  }
}

TEST(Emulator, WarpProductOfLoadedFragments) {
  for (const bool transposed : {false, true}) {
    const auto output = run({.code = format(R"(constexpr bool transposed = {};
        for (int i = t; i < 1024; i += 32) copy_async(s + i * 16, in + i * 8, 16);
        commit_copies(); wait_copies<0>(); sync_warp();
        u32 a[4], w[2];
        load_matrices<4, false>(a, s + t % 16 * 128 + t / 16 * 16);
        load_matrices<2, transposed>(w, s + 8192 + (transposed ? t % 16 * 128 : t % 8 * 128 + t / 8 % 2 * 16));
        warp_multiply<false>(d, a, w);
        for (int i = 0; i < 4; ++i) out((t / 4 + i / 2 * 8) * 64 + t % 4 * 2 + i % 2, d[i]);)",
                                            transposed),
                             .threads = 32});
    expect_product(output, 16, 8, 16, true, !transposed);
  }
}

TEST(Emulator, GroupProductOfBoxesInEverySwizzleAndBothMajors) {
  for (const auto& [swizzle, mode] : {std::pair{16, 0}, {32, 3}, {64, 2}, {128, 1}}) {
    for (const bool transpose_a : {false, true}) {
      const std::string code = format(R"(constexpr int span = {}, mode = {}, box = span * 64; constexpr bool ta = {};
          set_up();
          if (t == 0) {
            arrive_expecting(bar, 16384);
            for (int i = 0; i < 16384 / box; ++i) copy_box<false>(s + i * box, map, bar, i * span / 2 % 64, 0, i * box / 8192, 0);
          }
          wait_barrier(bar, 0);
          auto operand = [](u32 at, int k, bool transposed) {
            if (!transposed) return describe(at + k * 2 / span * box + k * 2 % span, box, 8 * span, mode);
            return mode == 0 ? describe(at + k * span, 128, box, 0) : describe(at + k * span, box, 8 * span, mode);
          };
          begin_products();
          for (int k = 0; k < 64; k += 16) group_multiply<64, false, ta, !ta>(d, operand(s, k, ta), operand(s + 8192, k, !ta));
          commit_products(); wait_products<0>();
          for (int i = 0; i < 32; ++i) out((t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8) * 64 + i / 4 * 8 + t % 4 * 2 + i % 2, d[i]);
          )",
                                      swizzle, mode, transpose_a);
      SCOPED_TRACE(format("swizzle {}", swizzle));
      expect_product(run({.code = code, .map = boxes_of(swizzle)}), side, side, side, !transpose_a, transpose_a);
    }
  }
}

TEST(Emulator, ABoxIsSwizzledAndFilledWithZerosPastTheEdge) {
  const auto output = run({R"(set_up();
      if (t == 0) arrive_expecting(bar, 8192), copy_box<true>(s, map, bar, 8, 60, 0, 0);
      wait_barrier(bar, 0);
      for (int i = t; i < 4096; i += 128) out(i, float_of_f16(load_shared<1, u16>(s + 2 * i).at[0]));)"});
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      const float expected = row < 4 && column < 56 ? input_at(((60 + row) * side) + 8 + column) : 0;
      ASSERT_EQ(output[(row * side) + (column ^ (row % 8 * 8))], expected);
    }
  }
}

const char* const ring = R"(
    if (t == 0) init_barrier(bar, 1), init_barrier(bar + 8, {}), fence_async_proxy();
    sync_block();
    float sum = 0;
    for (int step = 0; step < 4; ++step) {
      if (t == 128) {
        wait_barrier(bar + 8, step % 2 ^ 1);
        arrive_expecting(bar, 8192); copy_box<false>(s, map, bar, 0, 0, step % 2, 0);
      } else if (t < 128) {
        wait_barrier(bar, step % 2);
        sum += float_of_f16(load_shared<1, u16>(s).at[0]);
        {}
      }
    }
    out(t, sum);)";

TEST(Emulator, AProducerWarpFeedsARingInAnyOrder) {
  for (u64 seed = 0; seed < 4; ++seed) {
    const Trial trial{format(ring, 4, "fence_async_proxy(); sync_warp(); if (t % 32 == 0) arrive(bar + 8);"),
                      160,
                      1,
                      false,
                      boxes_of(128),
                      {.seed = seed}};
    EXPECT_EQ(run(trial)[5], 2 * (input_at(0) + input_at(side * side)));
  }
  expect_fault({format(ring, 4, "sync_warp(); if (t % 32 == 0) arrive(bar + 8);"), 160}, "no fence_async_proxy");
  expect_fault({format(ring, 1, "fence_async_proxy(); sync_warp(); if (t == 0) arrive(bar + 8);"), 160},
               "race at offset 0");
}

TEST(Emulator, BlocksOfAClusterMerge) {
  const auto output = run({.code = R"(if (t == 0) init_barrier(s + 2048, 1), arrive_expecting(s + 2048, 1536);
      cluster_arrive_after_set_up(); wait_for_previous_kernel(); cluster_wait();
      send_remote<1, float>(s + (b * 128 + t) * 4, 0, s + 2048, {float(b * t)});
      if (b == 0) wait_for_remote(s + 2048), out(t, get(s + t * 4) + get(s + 512 + t * 4) + get(s + 1024 + t * 4));)",
                           .cluster = 3,
                           .dependent = true});
  EXPECT_EQ(output[100], 300);
}

TEST(Emulator, WhatHasNotBeenWrittenOrHasNotLandedIsPoison) {
  const auto output = run({.code = R"(out(t, get(s + 64)); sync_block();
      if (t == 0) { put(s, 1); copy_async(s, in, 16); commit_copies(); out(128, get(s)); wait_copies<0>(); }
      sync_block(); begin_products(); group_multiply<8, false, false, false>(d, plain, plain); commit_products();
      out(129, float(bits_of_float(d[0]) == 0x7fc0dead)); wait_products<0>();)",
                           .options = {.detect_races = false}});
  EXPECT_TRUE(std::isnan(output[0]));
  EXPECT_TRUE(std::isnan(output[128]));
  EXPECT_EQ(output[129], 1);
}

TEST(Emulator, TheSeedDecidesTheOrderOfThreads) {
  std::set<float> winners;
  for (u64 seed = 0; seed < 4; ++seed) winners.insert(run({.code = "out(0, t);", .options = {.seed = seed}})[0]);
  EXPECT_GT(winners.size(), 1);
}

TEST(EmulatorFaults, BoundsAndAlignment) {
  expect_fault({"if (t == 9) out(4096, 0);"}, "thread 9 of block 0, in store_global on line 9: out of bounds");
  expect_fault({"load_global<8>(in + 4);"}, "misaligned");
  expect_fault({"get(bar + 16);"}, "out of bounds");
  expect_fault({"load_shared<4, float>(s + 8);"}, "misaligned");
  expect_fault({"set_up(); copy_box<false>(s + 64, map, bar, 0, 0, 0, 0);"}, "no multiple of 128");
  expect_fault({"set_up(); copy_box<false>(s, map, bar, 4, 0, 0, 0);"}, "not on 16 bytes");
}

TEST(EmulatorFaults, Races) {
  expect_fault({"put(s + t * 4, 1); sync_warp(); get(s + (t ^ 32) * 4);"}, "race");
  expect_fault({"get(s + (t ^ 1) * 4); shuffle_xor(1, 1); put(s + t * 4, 1);"}, "with load_shared");
  expect_fault({"copy_async(s + t * 16, in, 16); commit_copies(); wait_copies<1>(); get(s + t * 16);"},
               "with copy_async");
  expect_fault({"if (t == 0) init_barrier(bar, 1); shuffle_xor(1, 1); if (t == 1) arrive(bar);"}, "with init_barrier");
}

TEST(EmulatorFaults, Products) {
  const std::string product =
      "begin_products(); group_multiply<8, false, false, false>(d, plain, plain); commit_products();";
  const std::string copy = "copy_async(s + t * 16, in, 16); commit_copies();";
  expect_fault({"put(s + t * 4, 1); sync_block();" + product}, "no fence_async_proxy");
  expect_fault({copy + "fence_async_proxy(); wait_copies<0>(); sync_block();" + product}, "no fence_async_proxy");
  run({copy + "wait_copies<0>(); fence_async_proxy(); sync_block();" + product + "wait_products<0>();"});
  expect_fault({product + "sync_block(); put(s + t * 4, 1);"}, "with group_multiply");
  expect_fault({product + "d[0] = 1; wait_products<0>();"}, "written while a product was in flight");
  expect_fault({product}, "still in flight");
  expect_fault({"if (t < 32) {" + product + "wait_products<0>(); }"}, "different products");
  expect_fault({"group_multiply<8, false, false, false>(d, plain, plain);"}, "begin_products must come before");
}

TEST(EmulatorFaults, Barriers) {
  const char* copy =
      "set_up(); if (t == 0) arrive_expecting(bar, {}), copy_box<false>(s, map, bar, 0, 60, 0, 0); wait_barrier(bar, "
      "0);";
  expect_fault({format(copy, 512)}, "expects 512 bytes, but the boxes have 8192");
  expect_fault({format(copy, 8200)}, "lacks 0 arrivals and 8 bytes");
  expect_fault({"if (t < 32) sync_threads<64>(); else sync_block();"}, "deadlock");
  expect_fault({"if (t % 2) sync_block();\nelse sync_block();"}, "diverged");
}

TEST(EmulatorFaults, ClustersAndDependentLaunch) {
  const std::string set_up = "if (t == 0) init_barrier(s + 2048, 1), arrive_expecting(s + 2048, 512);";
  const std::string meet = "cluster_arrive(); cluster_wait();";
  const std::string send = "if (b == 1) send_remote<1, float>(s + t * 4, 0, s + 2048, {1});";
  expect_fault({.code = set_up + send, .cluster = 2}, "may not have started");
  expect_fault({.code = set_up + meet + send, .cluster = 2}, "ends with a copy in flight");
  expect_fault({.code = set_up + meet + send + meet + "get(s);", .cluster = 2}, "race");
  expect_fault({.code = set_up + meet + "if (b == 1 && t == 0) arrive_remote(s + 2056, 0);", .cluster = 2},
               "no barrier has been initialised");
  expect_fault({.code = "out(t, 1);", .dependent = true}, "before wait_for_previous_kernel");
}

TEST(EmulatorFaults, LaunchesThatTheDriverRefuses) {
  Trial trial;
  trial.map.stride_bytes[1] = 72;
  expect_fault(trial, "multiples of 16");
  trial.map = boxes_of(128);
  trial.map.box[1] = 257;
  expect_fault(trial, "within 1 to 256");
  expect_fault({.threads = 512}, "the limit is 256");
  expect_fault({.options = {.target = "sm_80"}}, "need sm_90a");
}

}  // namespace
}  // namespace fw

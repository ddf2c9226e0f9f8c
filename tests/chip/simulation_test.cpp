#include "fusewright/simulation.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <map>
#include <utility>

#include "runtime/testing.h"
#include "support/error.h"
#include "support/hash.h"

namespace fw {
namespace {

using namespace fusewright::tiling;  // NOLINT(google-build-using-namespace)
using Kind = Primitive::Kind;
using Values = std::vector<double>;

constexpr i64 element_bytes = 2;

double datum(i64 rank, i64 index) { return static_cast<double>(hash_of(rank, index) % 1000); }

/// Runs the programs on numbers and returns each rank's output. `computed` gets what Compute primitives saw.
std::vector<Values> execute(const CollectiveSchedule& schedule,
                            std::vector<std::map<i64, double>>* computed = nullptr) {
  const i64 ranks = std::ssize(schedule.programs);
  std::vector<std::array<Values, 3>> memory(ranks);
  for (i64 rank = 0; rank < ranks; ++rank) {
    for (int i = 0; i < 3; ++i) memory[rank][i].assign(schedule.buffer_bytes[i] / element_bytes, std::nan(""));
    for (i64 i = 0; i < std::ssize(memory[rank][0]); ++i) memory[rank][0][i] = datum(rank, i);
  }
  std::map<std::pair<i64, i64>, std::deque<double>> wires;
  std::vector<std::size_t> next(ranks);
  for (bool moved = true; std::exchange(moved, false);) {
    for (i64 rank = 0; rank < ranks; ++rank) {
      if (next[rank] == schedule.programs[rank].size()) continue;
      const Primitive& step = schedule.programs[rank][next[rank]];
      std::deque<double>& wire =
          wires[step.kind == Kind::Send ? std::pair(rank, step.peer) : std::pair(step.peer, rank)];
      if (step.kind == Kind::Recv && wire.empty()) continue;
      for (i64 i = 0; i < step.nbytes / element_bytes; ++i) {
        const auto at = [&](const Address& address) -> double& {
          return memory[rank][static_cast<int>(address.buffer)].at((address.offset / element_bytes) + i);
        };
        if (step.kind == Kind::Send) wire.push_back(at(step.source));
        if (step.kind == Kind::Copy) at(step.target) = at(step.source);
        if (step.kind == Kind::Reduce) at(step.target) += at(step.source);
        if (step.kind == Kind::Compute) (*computed)[rank][(step.source.offset / element_bytes) + i] += at(step.source);
        if (step.kind != Kind::Recv) continue;
        at(step.target) = wire.at(0);
        wire.pop_front();
      }
      ++next[rank];
      moved = true;
    }
  }
  std::vector<Values> outputs;
  for (auto& buffers : memory) outputs.push_back(std::move(buffers[1]));
  return outputs;
}

Values expected_output(Collective collective, i64 rank, i64 ranks, i64 elements, i64 root) {
  const i64 share = elements / ranks;
  Values output(collective == Collective::ReduceScatter ? share : elements);
  for (i64 i = 0; i < std::ssize(output); ++i) {
    if (collective == Collective::Broadcast) output[i] = datum(root, i);
    if (collective == Collective::AllGather) output[i] = datum(i / share, i % share);
    if (collective == Collective::AllToAll) output[i] = datum(i / share, (rank * share) + (i % share));
    for (i64 other = 0; other < ranks; ++other) {
      if (collective == Collective::AllReduce) output[i] += datum(other, i);
      if (collective == Collective::ReduceScatter) output[i] += datum(other, (rank * share) + i);
    }
  }
  return output;
}

Chip linked(const char* topology) { return load_chip("xpu").with("link.topology", topology).with("link.chips", "16"); }

TEST(Collectives, GiveTheRightResultOnEveryRank) {
  const std::pair<const char*, Algorithm> ways[] = {{"ring", Algorithm::Usual},
                                                    {"mesh", Algorithm::Direct},
                                                    {"mesh", Algorithm::Ring},
                                                    {"switch", Algorithm::Ring},
                                                    {"switch", Algorithm::Direct}};
  for (const auto& [topology, algorithm] : ways) {
    const Chip chip = linked(topology);
    for (const char* name : {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"}) {
      const Collective collective = collective_named(name);
      const bool has_shares = collective != Collective::AllReduce && collective != Collective::Broadcast;
      for (const i64 ranks : {1, 2, 3, 4, 5, 8, 16}) {
        for (const i64 asked : {1, 37, 240}) {
          const i64 elements = has_shares ? round_up(asked, ranks) : asked;
          const i64 root = asked % ranks;
          const std::vector<Values> outputs = execute(
              schedule_collective(chip, collective, ranks, asked * element_bytes, {algorithm, element_bytes, root}));
          for (i64 rank = 0; rank < ranks; ++rank) {
            ASSERT_EQ(outputs[rank], expected_output(collective, rank, ranks, elements, root))
                << format("{} on a {}, rank {} of {}, {} elements", name, topology, rank, ranks, asked);
          }
        }
      }
    }
  }
  const i64 many = 700001;
  EXPECT_TRUE(execute(schedule_collective(linked("ring"), Collective::Broadcast, 3, many * element_bytes))[2] ==
              expected_output(Collective::Broadcast, 2, 3, many, 0));
}

TEST(Collectives, LargeOnesApproachTheLinksAndSmallOnesCountHops) {
  const i64 gigabyte = i64{1} << 30;
  const double wire = 2 * (15.0 / 16) * gigabyte / (350.0 * gigabyte);
  for (const char* topology : {"ring", "mesh", "switch"}) {
    const Chip chip = linked(topology).with("memory.bandwidth", "1000 TB/s");
    const double seconds = predict_collective(chip, Collective::AllReduce, 16, gigabyte);
    EXPECT_GT(seconds, wire) << topology;
    EXPECT_LT(seconds, 1.02 * wire) << topology;
    const int hops = topology == std::string_view("mesh") ? 2 : 30;
    EXPECT_NEAR(predict_collective(chip, Collective::AllReduce, 16, 64), 2e-6 + (hops * 624e-9), 0.1e-6) << topology;
  }
}

TEST(Collectives, AllGatherHidesBehindAGemm) {
  for (const char* topology : {"ring", "switch"}) {
    const OverlappedGemm large = schedule_all_gather_gemm(linked(topology), 8, gemm_workload(32768, 1024, 8192));
    EXPECT_LT(large.schedule.seconds, 0.75 * large.serial_seconds);
    EXPECT_GT(large.schedule.seconds, 2.0 * 32768 * 1024 * 8192 / load_chip("xpu").peak_flops(DType::FP16));

    // Each rank multiplies each row once, and only after it has arrived.
    std::vector<std::map<i64, double>> computed(5);
    execute(schedule_all_gather_gemm(linked(topology), 5, gemm_workload(15, 8, 4)).schedule, &computed);
    for (const auto& seen : computed) {
      ASSERT_EQ(seen.size(), 15 * 4);
      for (const auto& [i, value] : seen) ASSERT_EQ(value, datum(i / 12, i % 12));
    }
  }
}

TEST(Collectives, FaultsAreNamed) {
  const Chip ring = linked("ring");
  const Primitive send{.kind = Kind::Send, .nbytes = 8, .peer = 1};
  const auto recv = [](i64 peer, i64 nbytes) { return Primitive{.kind = Kind::Recv, .nbytes = nbytes, .peer = peer}; };
  EXPECT_TRUE(refuses<ValueError>([&] { time_programs(ring, {{recv(1, 8)}, {recv(0, 8)}}); }, "rank 0 waits for ever"));
  EXPECT_TRUE(refuses<ValueError>([&] { time_programs(ring, {{send}, {}}); }, "rank 1 never receives"));
  EXPECT_TRUE(
      refuses<ValueError>([&] { time_programs(ring, {{send}, {recv(0, 4)}}); }, "receives 4 bytes, but rank 0 sent 8"));
  EXPECT_TRUE(refuses<ValueError>([&] { time_programs(ring, {{}, {}, {}, {send}}); }, "not a neighbour"));
  EXPECT_TRUE(
      refuses<ValueError>([&] { predict_collective(ring, Collective::AllGather, 17, 8); }, "join 16 chips, not 17"));
  EXPECT_TRUE(
      refuses<ValueError>([] { predict_collective(load_chip("yica"), Collective::AllGather, 2, 8); }, "has no links"));
}

const std::string& fixture() {
  static const std::string text = read_file("tests/chip/fixtures/trace.txt");
  return text;
}

TEST(Traces, BothDialectsAreRead) {
  const Trace trace = parse_trace(fixture());
  ASSERT_TRUE(trace.problems.empty()) << trace.problems[0].reason;
  ASSERT_EQ(trace.records.size(), 7);
  const OpTraceRecord& addmm = trace.records[0];
  EXPECT_EQ(
      format("{} {} {} {} {}", addmm.line, addmm.process_id, addmm.domain_name, addmm.version_number, addmm.op_name),
      "2 4242 torch 2_3_0 aten::addmm");
  const TraceOperand& x = addmm.operands[1];
  EXPECT_EQ(format("{} {} {} {} {}", x.value, x.dims, x.dtype, x.strides, x.offset), "%7 [8, 64] f16 [64, 1] 128");
  EXPECT_EQ(format("{} {} {}", addmm.operands[3].keyword, addmm.operands[3].value, addmm.operands[3].dtype),
            "beta 1 i32");
  EXPECT_EQ(trace.records[1].operands[1].items.at(2).value, "-1");
  EXPECT_EQ(trace.records[2].results.at(1).dims, std::vector<i64>{1});
  const OpTraceRecord& reduce = trace.records[5];
  EXPECT_EQ(format("{} {} {} {}", reduce.stream_id, reduce.domain_name, reduce.version_number, reduce.op_name),
            "1 accel 1.0.0 allreduce");
}

TEST(Traces, ReadAsEditorsSaveThem) {
  std::string windows = "\xef\xbb\xbf";
  std::string utf16 = "\xff\xfe";
  std::string spaced;
  for (const char c : fixture()) {
    windows += c == '\n' ? "\x1b[0m\r\n\x1b[1;32m" : std::string(1, c);
    utf16 += {c, '\0'};
    spaced += c == '\n' ? " \r\t\r" : c == ',' ? " ,\u00a0" : std::string(1, c);
  }
  const double seconds = simulate(load_chip("xpu"), parse_trace(fixture())).latency_seconds;
  for (const std::string& text : {windows, utf16, spaced}) {
    EXPECT_TRUE(parse_trace(text).problems.empty());
    EXPECT_EQ(simulate(load_chip("xpu"), parse_trace(text)).latency_seconds, seconds);
  }
}

TEST(Traces, EveryUnreadLineIsReported) {
  const std::pair<std::string, const char*> lines[] = {
      {"loading weights", "expected 'process:rank:stream'"},
      {"1:0:0 %1:<4xf17> = a.1.b()", "'f17' is not a tensor's type"},
      {"1:0:0 %1:<4x4xf16>{1} = a.1.b()", "%1 has 2 extents but 1 strides"},
      {"1:0:0 %1:<-4xf16> = a.1.b()", "expected an extent"},
      {"1:0:0 %1:<99999999x99999999xf16> = a.1.b()", "more than 2^48 elements"},
      {"1:0:0 %1:<f16> = add(%2:<f16>)", "'add' is not 'domain.version.op'"},
      {"1:0:0 %1:<f16> = a.1.b(%2:<f16>", "expected ',' or ')', but found the end of the line"},
      {"1:0:0 %1:<f16> = a.1.b(1:i32 %2:<f16>)", "expected a tensor, a list or 'value:type'"},
      {"1:0:0 %1:<f16> = a.1.b() 1:0:0", "expected the end of the line"},
      {"1:0:0 = a.1.b(" + join(std::vector<std::string>(100000, "list{"), ""), "nested more than 16 deep"}};
  std::string text;
  for (const auto& [line, reason] : lines) text += line + "\n1:0:0 = a.1.b()\n";
  const Trace trace = parse_trace(text);
  ASSERT_EQ(trace.problems.size(), std::size(lines));
  EXPECT_EQ(trace.records.size(), std::size(lines));
  for (std::size_t i = 0; i < std::size(lines); ++i) {
    EXPECT_EQ(trace.problems[i].line, (2 * i) + 1);
    EXPECT_TRUE(mentions(trace.problems[i].reason, lines[i].second));
  }
}

TEST(Traces, DamagedLinesAreSimulatedOrReported) {
  const std::string_view scraps[] = {"",   ",",  "(", ")", "{", "}", "<",  ">",    "x",     "0",
                                     "0x", "7x", "%", ":", "=", ".", "\"", "\xff", "99999", "list{"};
  const std::string_view names[] = {"addmm",     "bmm",     "linear", "convolution", "flash_attention_fusion",
                                    "embedding", "alltoall"};
  const std::vector<Chip> chips = {load_chip("h100"), load_chip("tpu_v4"), load_chip("xpu")};
  Random random(1);
  const auto tensor = [&] {
    std::string text = "%1:<";
    for (i64 rank = random.below(5); rank > 0; --rank)
      text += format("{}x", random.pick(std::array{0, 1, 2, 2, 4, 4, 8, 8, 8}));
    return text + "f16>";
  };
  for (int round = 0; round < 1000; ++round) {
    std::string text = fixture().substr(fixture().find('\n') + 1);
    text.erase(text.find("\n\n"), 1);
    text += format("1:0:0 {} = a.1.{}({}, {}, {})", tensor(), names[random.below(std::ssize(names))], tensor(),
                   tensor(), tensor());
    for (i64 edits = random.below(4); edits > 0; --edits) {
      const i64 at = 1 + random.below(std::ssize(text) - 1);
      if (text[at] != '\n') text.replace(at, random.below(2), scraps[random.below(std::ssize(scraps))]);
    }
    const Trace trace = parse_trace(text);
    ASSERT_EQ(trace.records.size() + trace.problems.size(), 8) << text;
    const Simulation result = simulate(random.pick(chips), trace, {.ranks = 2});
    ASSERT_TRUE(result.latency_seconds > 0 && std::isfinite(result.latency_seconds + result.energy_joules)) << text;
    ASSERT_LE(std::max({result.matrix_utilization, result.memory_utilization, result.link_utilization}), 1) << text;
  }
}

TEST(Simulation, AProductTakesTheTimeOfItsBestTiling) {
  const Chip chip = load_chip("h200");
  const Simulation result =
      simulate(chip, parse_trace("1:0:0 %3:<4x64x512xbf16> = t.1.aten::linear(%1:<4x64x128xbf16>, %2:<512x128xbf16>)\n"
                                 "1:0:0 %4:<256x512xbf16> = t.1.aten::view(%3:<4x64x512xbf16>)"));
  BatchGemmGPU tiler(chip, gemm_workload(256, 512, 128));
  EXPECT_EQ(result.operations.size(), 1);
  EXPECT_EQ(result.latency_seconds, tiler.get_best_shape().sol_cost);
  EXPECT_DOUBLE_EQ(result.energy_joules, tiler.get_best_shape().energy_joules);
}

TEST(Simulation, CollectivesOverlapOtherStreamsAndWaitForAllRanks) {
  const std::string product = "%3:<1024x1024xf16> = a.1.dot(%1:<1024x1024xf16>, %2:<1024x1024xf16>)\n";
  const std::string reduce = "%5:<1048576xf16> = a.1.allreduce(%4:<1048576xf16>)\n";
  const std::string use = "%6:<1048576xf16> = a.1.frobnicate(%5:<1048576xf16>)\n";
  const auto run = [](const std::string& text) { return simulate(load_chip("xpu"), parse_trace(text)); };

  const Simulation apart = run("1:0:1 " + reduce + "1:0:0 " + product + "1:0:0 " + use);
  EXPECT_EQ(apart.operations[1].start_seconds, 0);
  EXPECT_EQ(apart.operations[2].start_seconds, std::max(apart.operations[0].seconds, apart.operations[1].seconds));
  EXPECT_TRUE(mentions(apart.notes.at(0), "frobnicate (1)"));

  const Simulation ranks = run("1:0:0 " + reduce + "2:1:0 " + product + "2:1:0 " + reduce);
  EXPECT_EQ(ranks.ranks, 2);
  EXPECT_EQ(ranks.operations[0].start_seconds, ranks.operations[1].seconds);
  EXPECT_EQ(ranks.operations[0].seconds, predict_collective(load_chip("xpu"), Collective::AllReduce, 2, 2 << 20));
}

}  // namespace
}  // namespace fw

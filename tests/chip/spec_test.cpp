#include "chip/spec.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "chip/text.h"
#include "runtime/testing.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"

namespace fw {
namespace {

const std::string& fixture() {
  static const std::string text = read_file("tests/chip/fixtures/version_1.chip");
  return text;
}

std::string replaced(std::string text, std::string_view old, std::string_view with) {
  for (std::size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + with.size())) {
    text.replace(at, old.size(), with);
  }
  return text;
}

/// Whether the fixture, with `old` changed, is refused with these words on the line of `at`.
testing::AssertionResult refused(std::string_view old, std::string_view with, std::string_view at,
                                 std::string_view words) {
  const std::string text = replaced(fixture(), old, with);
  const auto line = 1 + std::ranges::count(text.substr(0, text.find(at)), '\n');
  return refuses<ValueError>([&] { parse_chip(text, "mine.chip"); }, format("line {}: {}", line, words));
}

TEST(ChipFiles, Version1Opens) {
  const ChipSpec spec = parse_chip(fixture(), "fixture");
  EXPECT_EQ(spec.title, "A small chip #1");
  EXPECT_EQ(spec.cores(), 6);
  EXPECT_EQ(spec.l1.bytes, 64 << 10);
  EXPECT_EQ(spec.l1.bytes_per_second, 128e9);
  EXPECT_EQ(spec.memory.bytes_per_second, 0.2e12);
  EXPECT_DOUBLE_EQ(spec.memory.latency_seconds, 150e-9);
  EXPECT_EQ(spec.peak_flops(MacType::Half), 2 * 256 * 2e9 * 6);
  EXPECT_EQ(spec.native(MacType::Fp4), MacType::Half);
  EXPECT_EQ(spec.native(MacType::Tf32), MacType::Fp32);
  EXPECT_EQ(spec.link->topology, Topology::Ring);
}

TEST(ChipFiles, FaultsAreNamedWithTheirLines) {
  EXPECT_TRUE(refused("clock", "clokc", "clokc", "unknown key 'layout.clokc' (did you mean 'layout.clock'?)"));
  EXPECT_TRUE(refused("fp16", "fp61", "fp61", "unknown key 'matrix.fp61' (did you mean"));
  EXPECT_TRUE(refused("barrier = 20 cycles", "", "[l2]", "l2.barrier is missing"));
  EXPECT_TRUE(refused("dies = 1", "dies = 0", "dies", "layout.dies = 0: it must be a whole number from 1"));
  EXPECT_TRUE(refused("dies = 1", "dies = 9999", "cores_per", "layout.cores_per_cluster = 3: that makes 59994 cores"));
  EXPECT_TRUE(refused("2 GHz", "-2 GHz", "clock", "layout.clock = -2 GHz: it must be more than 0"));
  EXPECT_TRUE(refused("2 GHz", "2", "clock", "layout.clock = 2: it must be a number and one of the units Hz,"));
  EXPECT_TRUE(refused("2 GHz", "nan GHz", "clock", "layout.clock = nan GHz: it must be a number"));
  EXPECT_TRUE(refused("0.2 TB/s", "0,2 TB/s", "0,2", "memory.bandwidth = 0,2 TB/s: write the number without a comma"));
  EXPECT_TRUE(refused("90 %", "190 %", "190", "sustained.matrix = 190 %: it is out of range"));
  EXPECT_TRUE(refused("dies = 1", "dies = 1\ndies = 2", "dies = 2", "layout.dies was already given on line"));
  EXPECT_TRUE(refused("dies = 1", "dies: 1", "dies", "'dies: 1' is neither"));
  EXPECT_TRUE(refused("format = 1", "format = 2", "format =", "format = 2: this version of Fusewright reads format 1"));
  EXPECT_TRUE(refused("kind = xpu", "kind = npu", "kind =", "kind = npu: it must be one of xpu, cpu, tpu, gpu, cim"));
  EXPECT_TRUE(refuses<ValueError>([] { load_spec("h300"); }, "name a file, or one of a100, c500"));
  EXPECT_TRUE(refuses<ValueError>([] { parse_chip(std::string(2 << 20, '#'), "big"); }, "at most"));
}

TEST(ChipFiles, ReadAsEditorsSaveThem) {
  std::string utf16 = "\xff\xfe";
  for (const char c : fixture()) utf16 += {c, '\0'};
  for (const std::string& text :
       {"\xef\xbb\xbf" + fixture(), utf16, replaced(fixture(), "\n", "\r\n"), replaced(fixture(), "\n", "\r"),
        replaced(fixture(), "\n", " \t\n\n"), replaced(fixture(), " = ", "="), replaced(fixture(), " K", "\u00a0K")}) {
    EXPECT_TRUE(std::ranges::equal(parse_chip(text, "variant").settings, parse_chip(fixture(), "fixture").settings, {},
                                   &Setting::value, &Setting::value));
  }
}

TEST(ChipFiles, ASettingIsReplacedOrAdded) {
  const auto with = [](std::string_view key, std::string_view value) {
    return parse_chip(with_setting(fixture(), key, value), "edited");
  };
  EXPECT_EQ(with("memory.bandwidth", "3").memory.bytes_per_second, 3e12);
  EXPECT_EQ(with("memory.bandwidth", "3 GB/s").memory.bytes_per_second, 3e9);
  EXPECT_EQ(with("matrix.fp8", "512").native(MacType::Fp4), MacType::Fp8);
  EXPECT_TRUE(refuses<ValueError>([&] { with("name", "a\n[l1]"); }, "line break"));
}

TEST(ChipFiles, DamagedFilesAreReadOrRefused) {
  Random random(1);
  const std::string_view scraps[] = {"\n", "=", "[", "]", "#", "\"", "-", "0", "1e999", "9999999", ".", "\xff", " "};
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = random.chance(0.7) ? fixture() : random.pick(builtin_specs())->text;
    for (i64 edits = 1 + random.below(3); edits > 0; --edits) {
      text.replace(random.below(std::ssize(text)), random.below(4), scraps[random.below(std::ssize(scraps))]);
    }
    try {
      const double peak = parse_chip(text, "damaged").peak_flops(MacType::Fp4);
      EXPECT_TRUE(std::isfinite(peak) && peak > 0) << text;
      ++accepted;
    } catch (const ValueError& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("damaged, line ")) << error.what();
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST(BuiltinChips, PeakAtTheirPublishedRates) {
  const std::pair<const char*, double> tflops[] = {
      {"xpu", 294.9}, {"TPU v3", 123},    {"tpu-v4", 275},      {"tpu_v5e", 197}, {"a100", 312},
      {"H100", 989},  {"h200", 989},      {"mi300x", 1307.4},   {"mi210", 181},   {"RX 7900 XTX", 122.8},
      {"yica", 1280}, {"xeon8380", 5.89}, {"MetaX C500", 239.6}};
  EXPECT_EQ(builtin_specs().size(), std::size(tflops));
  for (const auto& [name, peak] : tflops) {
    EXPECT_NEAR(load_spec(name)->peak_flops(MacType::Half) / 1e12 / peak, 1, 0.003) << name;
  }
}

TEST(BuiltinChips, GiveASourceForEachFigure) {
  for (const auto& spec : builtin_specs()) {
    const std::vector<std::string_view> lines = lines_of(spec->text);
    for (const Setting& setting : spec->settings) {
      if (setting.key.find('.') == std::string::npos) continue;
      EXPECT_NE(lines[setting.line - 1].find("# "), std::string::npos) << spec->name << " " << setting.key;
    }
  }
}

TEST(BuiltinChips, DescribeTheCodeGeneratorsTargets) {
  const auto figures = [](const Chip& c) {
    return std::vector<double>{1.0 * c.cores,         1.0 * c.local_bytes, 1.0 * c.l2_bytes, c.memory_bytes_per_second,
                               c.l2_bytes_per_second, c.vector_flops,      c.matrix_flops,   c.memory_latency_seconds,
                               c.launch_seconds};
  };
  // The constants of gpu_cost.cpp were fitted together with these.
  EXPECT_EQ(figures(chip_for_target("sm_90a")),
            (std::vector<double>{132, 227 << 10, 60 << 20, 4.54e12, 13e12, 60e12, 790e12, 0.5e-6, 1e-6}));
  EXPECT_EQ(figures(chip_for_target("sm_80")),
            (std::vector<double>{108, 163 << 10, 40 << 20, 1.8e12, 4e12, 19e12, 280e12, 0.65e-6, 2e-6}));
  for (const char* target : {"maca", "gfx90a", "gfx942"}) {
    EXPECT_EQ(chip_for_target(target).lanes, 64);
    EXPECT_EQ(chip_for_target(target).local_bytes, 64 << 10);
  }
  EXPECT_TRUE(refuses<ValueError>([] { chip_for_target(""); }, "sm_90a"));
}

}  // namespace
}  // namespace fw

#include "driver/self_test.h"

#include <array>
#include <bit>

#include "codegen/gpu/prelude.h"
#include "driver/backends.h"
#include "runtime/gpu_platform.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fw {
namespace {

using Words = std::vector<std::uint32_t>;

constexpr double limit_seconds = 10;

constexpr std::string_view frame = R"(
using namespace fw;
struct alignas(64) Arguments { u32* words; };
FW_KERNEL({}, 1) probe(FW_PARAMETER Arguments arguments) {
  const int thread = thread_index();
  const auto get = [&](int at) { return load_global<1>(arguments.words + at).at[0]; };
  const auto put = [&](int at, u32 word) { store_global(arguments.words + at, Pack<u32, 1>{{word}}); };
  {}
}
)";

/// A row and a column.
using Place = std::pair<int, int>;

/// Where a lane's elements lie in the matrices of one product, as the vendors describe it.
struct FragmentLayout {
  int a_elements;
  Place (*a)(int lane, int i);
  Place (*b)(int lane, int i);
  Place (*sums)(int lane, int i);
};

constexpr FragmentLayout narrow_layout{
    8, [](int l, int i) { return Place((l / 4) + (i / 2 % 2 * 8), (l % 4 * 2) + (i % 2) + (i / 4 * 8)); },
    [](int l, int i) { return Place((l % 4 * 2) + (i % 2) + (i / 2 * 8), l / 4); },
    [](int l, int i) { return Place((l / 4) + (i / 2 * 8), (l % 4 * 2) + (i % 2)); }};

constexpr FragmentLayout wide_layout{4, [](int l, int i) { return Place(l % 16, (l / 16 * 4) + i); },
                                     [](int l, int i) { return Place((l / 16 * 4) + i, l % 16); },
                                     [](int l, int i) { return Place((l / 16 * 4) + i, l % 16); }};

// Small whole numbers, and no symmetry.
int element_of_a(Place at) { return (((at.first * 16) + at.second) * 7 % 23) - 11; }
int element_of_b(Place at) { return (((at.first * 16) + at.second) * 5 % 19) - 9; }

class Tester {
 public:
  Tester(Device& device, const Chip& chip) : device_(&device), chip_(&chip) {}

  /// Each of 1,024 threads passes its number to another through the far end of shared memory.
  std::string launch() {
    constexpr int threads = 1024;
    const i64 bytes = chip_->local_bytes;
    const Words words = run(format(R"(const u32 last = shared_base() + {};
  store_shared(last - 4 * thread, Pack<u32, 1>{{u32(thread)}});
  sync_block();
  put(block_index() * 1024 + thread, load_shared<1, u32>(last - 4 * (1023 - thread)).at[0] + block_index());)",
                                   bytes - 4),
                            {.blocks = 2, .threads = threads, .shared_bytes = bytes}, Words(2UL * threads));
    for (int i = 0; i < count_of(words); ++i) expect(words, i, threads - 1 - (i % threads) + (i / threads));
    return format("blocks of {} threads and {} bytes of shared memory", threads, bytes);
  }

  std::string shuffles() {
    const int lanes = chip_->lanes;
    const int threads = 2 * lanes;
    const Words words = run(format("for (int mask = 0; mask < {}; ++mask) put(mask * {} + thread, "
                                   "shuffle_xor(i64(thread) << 32, mask) >> 32);",
                                   lanes, threads),
                            {.threads = threads}, Words(static_cast<std::size_t>(lanes) * threads));
    for (int i = 0; i < count_of(words); ++i) expect(words, i, (i % threads) ^ (i / threads));
    return format("every exchange among {} lanes", lanes);
  }

  std::string fragments(DType dtype) {
    const FragmentLayout& layout = chip_->lanes == 64 ? wide_layout : narrow_layout;
    // Each lane has 10 words: four for A, two for B and four for the sums.
    Words words(10UL * chip_->lanes);
    for (int lane = 0; lane < chip_->lanes; ++lane) {
      std::uint32_t* const own = &words[10UL * lane];
      for (int i = 0; i < layout.a_elements; ++i) write_element(dtype, own, i, element_of_a(layout.a(lane, i)));
      for (int i = 0; i < 4; ++i) write_element(dtype, own + 4, i, element_of_b(layout.b(lane, i)));
    }
    words = run(format(R"(u32 operands[6];
  float sums[4] = {1, 1, 1, 1};
  for (int i = 0; i < 6; ++i) operands[i] = get(thread * 10 + i);
  warp_multiply<{}>(sums, operands, operands + 4);
  for (int i = 0; i < 4; ++i) put(thread * 10 + 6 + i, u32(int(sums[i])));)",
                       dtype == DType::BFloat16),
                {.threads = chip_->lanes}, words);
    for (int i = 0; i < 4 * chip_->lanes; ++i) {
      const auto [row, column] = layout.sums(i / 4, i % 4);
      int sum = 1;
      for (int k = 0; k < 16; ++k) sum += element_of_a({row, k}) * element_of_b({k, column});
      expect(words, (i / 4 * 10) + 6 + (i % 4), sum);
    }
    return format("a product of 16 x {} x 16", chip_->lanes / 4);
  }

  /// Kernels cancel on purpose, so the compiler must round a product before it adds.
  std::string rounding() {
    const Words words = run("const float x = float_of_bits(get(0));\n  put(0, x * x - float_of_bits(get(1)) != 0);", {},
                            {std::bit_cast<std::uint32_t>(1 + 0x1p-13F), std::bit_cast<std::uint32_t>(1 + 0x1p-12F)});
    require<BackendError>(words[0] == 0, "the compiler fuses a product with a sum");
    return "products and sums are not fused";
  }

  std::string timing() {
    constexpr int rounds = 2;
    const auto function = build("put(0, get(0) + 1);", {});
    const Allocation count = device_->allocate(4);
    device_->fill(count.get(), 0, 4);
    const std::vector<Call> calls(3, {function.get(), {count.get()}});
    const double seconds = device_->time(calls, rounds, 0)[0];
    int runs = 0;
    device_->download(&runs, count.get(), 4);
    require<BackendError>(runs >= rounds * count_of(calls) && seconds > 0, "{} runs took {} s", runs, seconds);
    return device_->timing_method();
  }

 private:
  static void expect(const Words& words, int at, int value) {
    const auto seen = static_cast<int>(words[at]);
    require<BackendError>(seen == value, "word {} is {}, and should be {}", at, seen, value);
  }

  std::shared_ptr<const Function> build(std::string_view code, Launch launch) {
    launch.arguments = 1;
    const KernelSource source{"probe", gpu::prelude_for(*chip_, {}), format(frame, launch.threads, code), launch};
    return device_->load(device_->compile(source), source.name, launch);
  }

  Words run(std::string_view code, const Launch& launch, Words words) {
    const i64 bytes = 4 * std::ssize(words);
    const auto function = build(code, launch);
    const Allocation memory = device_->allocate(bytes);
    device_->upload(memory.get(), words.data(), bytes);
    function->launch(std::array{memory.get()}, {});
    device_->finish({}, limit_seconds);
    device_->download(words.data(), memory.get(), bytes);
    return words;
  }

  Device* device_;
  const Chip* chip_;
};

}  // namespace

std::vector<Probe> self_test(Device& device, const Chip& chip) {
  Tester tester(device, chip);
  std::vector<Probe> probes;
  const auto probe = [&](const char* name, auto test, auto... arguments) {
    try {
      probes.push_back({name, true, (tester.*test)(arguments...)});
    } catch (const BackendError& error) {
      probes.push_back({name, false, error.what()});
    }
  };
  probe("launch", &Tester::launch);
  probe("shuffles", &Tester::shuffles);
  probe("float16 fragments", &Tester::fragments, DType::Float16);
  probe("bfloat16 fragments", &Tester::fragments, DType::BFloat16);
  probe("rounding", &Tester::rounding);
  probe("timing", &Tester::timing);
  return probes;
}

std::vector<Probe> self_test(const std::string& backend) {
  const GpuPlatform* platform = gpu_platform(backend);
  if (platform == nullptr) return {};
  const auto [device, chip] = open_backend({.backend = backend});
  const GpuProperties gpu = gpu_properties(platform->driver(), device->index());
  std::vector<Probe> probes = self_test(*device, chip);
  const std::string figures = gpu.lanes == 0
                                  ? "not known, since the SDK's header could not be compiled; a typical card is assumed"
                                  : format("{} lanes, {} multiprocessors, {} bytes of shared memory, {} of L2",
                                           gpu.lanes, gpu.cores, gpu.shared_bytes_per_block, gpu.l2_bytes);
  probes.insert(probes.begin(), {"attributes", gpu.lanes == 0 || gpu.lanes == chip.lanes, figures});
  return probes;
}

}  // namespace fw

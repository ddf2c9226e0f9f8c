#include "codegen/cpu_kernels.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "algebra/parse.h"
#include "codegen/generate.h"
#include "emulator/arm_device.h"
#include "runtime/cpu_device.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"
#include "support/files.h"

namespace fw {
namespace {

bool runs_on_arm() { return environment("FUSEWRIGHT_ARM_TESTS") == "1"; }
Device& tested_cpu() { return *(runs_on_arm() ? arm_device() : cpu_device()); }

/// A copy of a tensor between two pages that cannot be touched, and against one of them.
Allocation guarded_copy(const HostTensor& tensor, bool at_end) {
  if (runs_on_arm()) {
    Allocation copy = tested_cpu().allocate(tensor.bytes());
    tested_cpu().upload(copy.get(), tensor.data(), tensor.bytes());
    return copy;
  }
  const i64 page = ::sysconf(_SC_PAGESIZE);
  const i64 usable = round_up(tensor.bytes(), page);
  const i64 size = usable + (2 * page);
  auto* base = static_cast<char*>(::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ensure(base != MAP_FAILED && ::mprotect(base + page, usable, PROT_READ | PROT_WRITE) == 0, "cannot map memory");
  char* start = base + page + (at_end ? usable - tensor.bytes() : 0);
  std::memcpy(start, tensor.data(), tensor.bytes());
  return {start, [base, size](void*) { ::munmap(base, size); }};
}

/// Tests often run one kernel on several inputs.
const std::string& binary_of(const KernelSource& source) {
  static std::map<std::string, std::string> binaries;
  std::string& binary = binaries[source.text()];
  if (binary.empty()) binary = tested_cpu().compile(source);
  return binary;
}

}  // namespace

Chip host_with_lanes(int lanes) {
  Chip chip = host_chip();
  chip.lanes = lanes;
  chip.registers = lanes == 16 ? 32 : 16;
  return chip;
}

Plan one_kernel(std::string_view program_text) {
  for (Plan& plan : partition(parse_program(program_text), host_chip(), 50)) {
    if (plan.steps.size() == 1) return std::move(plan);
  }
  bug("no plan is one kernel");
}

std::vector<Schedule> best_schedules(const Plan& plan, const Chip& chip) {
  std::vector<Schedule> schedules;
  for (const Step& step : plan.steps) schedules.push_back(cpu_schedule_space(step.nest, chip)->best(1).at(0).schedule);
  return schedules;
}

std::vector<HostTensor> run_on_cpu(const Plan& plan, const std::vector<Schedule>& schedules, const Chip& chip,
                                   const std::vector<HostTensor>& inputs, int threads) {
  std::vector<HostTensor> tensors = inputs;
  const std::vector<TensorType> types = plan.tensors();
  while (tensors.size() < types.size()) tensors.emplace_back(types[tensors.size()]).poison();

  std::vector<std::shared_ptr<const Function>> functions;
  for (int s = 0; s < count_of(plan.steps); ++s) {
    const TileProgram program = tile_program(plan.steps[s].nest, schedules[s].tiling);
    const KernelSource source = generate_cpu(program, std::get<CpuMapping>(schedules[s].mapping), chip, "kernel");
    functions.push_back(tested_cpu().load(binary_of(source), source.name, source.launch));
  }

  std::vector<Allocation> memory;
  for (const bool at_end : {false, true}) {
    memory.clear();
    for (const HostTensor& tensor : tensors) memory.push_back(guarded_copy(tensor, at_end));
    for (int s = 0; s < count_of(plan.steps); ++s) {
      std::vector<void*> arguments;
      for (const int tensor : plan.steps[s].arguments) arguments.push_back(memory[tensor].get());
      functions[s]->launch(arguments, {.threads = threads});
    }
  }

  std::vector<HostTensor> outputs;
  for (std::size_t t = inputs.size(); t < inputs.size() + plan.form.outputs.size(); ++t) {
    std::memcpy(outputs.emplace_back(tensors[t]).data(), memory[t].get(), tensors[t].bytes());
  }
  return outputs;
}

HostTensor vector_of(DType dtype, const std::vector<double>& values) {
  HostTensor tensor({dtype, {count_of(values)}, {1}});
  for (int i = 0; i < count_of(values); ++i) write_element(dtype, tensor.data(), i, values[i]);
  return tensor;
}

std::vector<double> values_of(const HostTensor& tensor) {
  std::vector<double> values;
  for (i64 i = 0; i < tensor.type().span(); ++i) values.push_back(read_element(tensor.type().dtype, tensor.data(), i));
  return values;
}

}  // namespace fw

// The JSON of bundles, and of the reports that they hold. Keys are the fields' names, so a field that is renamed here
// must keep its old key.

#include "driver/bundle.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "algebra/program.h"
#include "support/base64.h"
#include "support/dim.h"
#include "support/error.h"
#include "support/sha256.h"

using Json = nlohmann::json;

namespace fusewright {

// The JSON library finds these beside their types.
void to_json(Json& json, DType dtype) { json = name_of(dtype); }

void from_json(const Json& json, DType& dtype) {
  const std::optional<DType> named = dtype_named(json.get<std::string>());
  if (!named) throw ValueError("it names an unknown element type");
  dtype = *named;
}

void to_json(Json& json, const TensorType& type) {
  json = {{"dtype", type.dtype}, {"shape", type.shape}, {"strides", type.strides}};
  for (std::size_t d = 0; d < type.shape.size(); ++d) {
    if (const auto dim = Dim::of(type.shape[d])) json["shape"][d] = {{"name", dim->name()}, {"max", dim->max()}};
  }
}

void from_json(const Json& json, TensorType& type) {
  json.at("dtype").get_to(type.dtype);
  json.at("strides").get_to(type.strides);
  for (const Json& extent : json.at("shape")) {
    type.shape.push_back(extent.is_object() ? std::int64_t{Dim(extent.at("name").get<std::string>(),
                                                               extent.at("max").get<std::int64_t>())}
                                            : extent.get<std::int64_t>());
  }
}

// Older files lack the later fields of these reports.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelReport, name, origin, schedule, tile_program, contractions,
                                                modelled_seconds, bytes, flops, memory_seconds, arithmetic_seconds,
                                                reads, writes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rejected, candidate, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Report, backend, device, kernels, derivation, derivation_sites,
                                                structure, program, form, checks, rejected, forms, plans, candidates,
                                                search_seconds, compile_seconds, verify_seconds, tune_seconds,
                                                measured_seconds, error, from_cache, stop_reason, derivation_forms,
                                                temporary_bytes, modelled_joules, graph)

}  // namespace fusewright

namespace fw {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorMapLayout, argument, offset_bytes, element_bytes, extents, stride_bytes, box,
                                   swizzle_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, arguments, blocks, threads, cluster, shared_bytes, dependent, prefers_shared,
                                   maps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelSource, name, prelude, body, launch, contractions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BundleStep, kernel, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Preparation, inputs, steps, first_temporary, first_kept)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LibraryMatrix, argument, dtype, offset, transposed, stride, batch_stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LibraryProduct, batches, rows, columns, depth, scale, left, right, result)

void to_json(Json& json, const CompiledKernel& kernel) {
  json["source"] = kernel.source;
  json["binary"] = to_base64(kernel.binary);
  if (!kernel.library) return;
  json["library"]["product"] = kernel.library->product;
  json["library"]["algorithm"] = to_base64(kernel.library->algorithm);
  json["library"]["scratch_bytes"] = kernel.library->scratch_bytes;
}

void from_json(const Json& json, CompiledKernel& kernel) {
  json.at("source").get_to(kernel.source);
  kernel.binary = from_base64(json.at("binary").get<std::string>());
  if (!json.contains("library")) return;
  const Json& call = json.at("library");
  kernel.library = {call.at("product").get<LibraryProduct>(), from_base64(call.at("algorithm").get<std::string>()),
                    call.at("scratch_bytes").get<i64>()};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bundle, backend, features, inputs, outputs, temporary_bytes, kernels, steps, report)

namespace {

constexpr const char* format_name = "fusewright-kernel";
constexpr int format_version = 3;
constexpr int max_depth = 16;

/// A compiler's message may hold any bytes.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json parse_document(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > max_depth) throw ValueError("it is not a saved kernel");
    return true;
  };
  Json document = Json::parse(text, limit_depth, false);
  require(document.is_object() && document["format"] == format_name, "it is not a saved kernel, or it is cut short");
  const Json version = document["version"];
  require(version.is_number_integer() && version >= 1 && version <= format_version,
          "its format has version {}, and this Fusewright reads versions 1 to {}; upgrade, or optimize the graph again",
          dump(version).substr(0, 20), format_version);
  require(document["sha256"] == sha256(dump(document["contents"])), "it is damaged: its checksum does not match");
  return document;
}

bool is_consistent(const Preparation& preparation, const Bundle& bundle) {
  const auto is_input = [&](int input) { return input >= 0 && input < count_of(bundle.inputs); };
  return preparation.steps == 0 ||
         (preparation.steps > 0 && preparation.steps <= count_of(bundle.steps) && preparation.first_temporary >= 0 &&
          preparation.first_temporary <= preparation.first_kept &&
          preparation.first_kept < count_of(bundle.temporary_bytes) &&
          std::ranges::all_of(preparation.inputs, is_input));
}

bool is_consistent(const Bundle& bundle) {
  const auto is_type = [](const TensorType& type) { return type.shape.size() == type.strides.size(); };
  const int tensors = count_of(bundle.inputs) + count_of(bundle.outputs) + count_of(bundle.temporary_bytes) +
                      count_of(bundle.index_checks);
  const auto is_step = [&](const BundleStep& step) {
    const auto is_tensor = [&](int tensor) { return tensor >= 0 && tensor < tensors; };
    if (step.kernel < -count_of(bundle.sums) || step.kernel >= count_of(bundle.kernels) ||
        !std::ranges::all_of(step.arguments, is_tensor))
      return false;
    if (step.kernel < 0) return step.arguments.size() == 1;
    const Launch& launch = bundle.kernels[step.kernel].source.launch;
    const auto is_argument = [&](const auto& use) { return use.argument >= 0 && use.argument < launch.arguments; };
    const std::optional<LibraryCall>& call = bundle.kernels[step.kernel].library;
    if (call &&
        !std::ranges::all_of(std::array{call->product.left, call->product.right, call->product.result}, is_argument))
      return false;
    return launch.arguments == count_of(step.arguments) && std::ranges::all_of(launch.maps, is_argument);
  };
  const DimList dims = dims_among(bundle.inputs);
  const auto have_ranks_of = [](const std::vector<TensorType>& own, const std::vector<TensorType>& declared) {
    const auto rank = [](const TensorType& type) { return type.shape.size(); };
    return std::ranges::equal(std::span(own).first(declared.size()), declared, {}, rank, rank);
  };
  const auto is_rung = [&](const Bundle& rung) {
    return rung.inputs.size() == bundle.inputs.size() + dims.size() && rung.outputs.size() == bundle.outputs.size() &&
           have_ranks_of(rung.inputs, bundle.inputs) && have_ranks_of(rung.outputs, bundle.outputs) &&
           rung.rungs.empty() && is_consistent(rung);
  };
  return dims.empty() == bundle.rungs.empty() && std::ranges::all_of(bundle.rungs, is_rung) &&
         std::ranges::all_of(bundle.sums, is_type) && std::ranges::all_of(bundle.inputs, is_type) &&
         std::ranges::all_of(bundle.outputs, is_type) &&
         std::ranges::all_of(bundle.updated_inputs,
                             [&](int input) { return input >= 0 && input < count_of(bundle.inputs); }) &&
         std::ranges::all_of(bundle.steps, is_step) && is_consistent(bundle.preparation, bundle);
}

Json contents_for(const Bundle& bundle) {
  Json contents = bundle;
  contents["updated_inputs"] = bundle.updated_inputs;
  contents["index_checks"] = bundle.index_checks;
  if (bundle.copy_kernel) contents["copy_kernel"] = *bundle.copy_kernel;
  if (bundle.preparation.steps > 0) contents["preparation"] = bundle.preparation;
  if (!bundle.sums.empty()) contents["sums"] = bundle.sums;
  if (!bundle.graph.empty()) contents["graph"] = bundle.graph;
  for (const Bundle& rung : bundle.rungs) contents["rungs"].push_back(contents_for(rung));
  return contents;
}

Bundle bundle_from(const Json& contents) {
  Bundle bundle;
  contents.get_to(bundle);
  if (contents.contains("updated_inputs")) contents.at("updated_inputs").get_to(bundle.updated_inputs);
  if (contents.contains("index_checks")) contents.at("index_checks").get_to(bundle.index_checks);
  if (contents.contains("copy_kernel")) bundle.copy_kernel = contents.at("copy_kernel").get<CompiledKernel>();
  if (contents.contains("preparation")) contents.at("preparation").get_to(bundle.preparation);
  if (contents.contains("sums")) contents.at("sums").get_to(bundle.sums);
  if (contents.contains("graph")) contents.at("graph").get_to(bundle.graph);
  if (!contents.contains("rungs")) return bundle;
  for (const Json& rung : contents.at("rungs")) bundle.rungs.push_back(bundle_from(rung));
  return bundle;
}

}  // namespace

std::vector<int> describe_tensors(const Program& program, Bundle& bundle) {
  const int inputs = count_of(program.inputs);
  std::vector<int> numbers(inputs + program.outputs.size());
  int next = 0;
  for (int id = 0; id < inputs; ++id) {
    if (!program.is_given(id)) continue;
    numbers[id] = next++;
    bundle.inputs.push_back(program.inputs[id]);
  }
  for (int id = 0; id < count_of(program.outputs); ++id) {
    if (program.outputs[id].in_place) continue;
    numbers[inputs + id] = next++;
    bundle.outputs.push_back(program.outputs[id].type);
  }
  for (std::size_t i = 0; i < bundle.temporary_bytes.size(); ++i) numbers.push_back(next++);
  for (const auto& [input, op, node, axis, extent] : program.checks) {
    numbers[input] = next++;
    bundle.index_checks.push_back(format("axis {}, of extent {}, in {} (%{} of the graph)", axis, extent, op, node));
  }
  for (const Version& version : program.versions) numbers[version.input] = numbers[program.home_of(version.input)];
  for (int id = 0; id < count_of(program.outputs); ++id) {
    const InPlace& in_place = program.outputs[id].in_place;
    if (in_place) numbers[inputs + id] = numbers[in_place.target->id];
    if (in_place && program.is_given(in_place.target->id)) bundle.updated_inputs.push_back(numbers[inputs + id]);
  }
  std::ranges::sort(bundle.updated_inputs);
  return numbers;
}

std::string bundle_text(const Bundle& bundle) {
  Json contents = contents_for(bundle);
  Json document;
  document["format"] = format_name;
  document["version"] = format_version;
  document["sha256"] = sha256(dump(contents));
  document["contents"] = std::move(contents);
  return dump(document, 1) + "\n";
}

Bundle parse_bundle(std::string_view text) {
  Bundle bundle;
  try {
    const Json document = parse_document(text);
    const Json& contents = document.at("contents");
    bundle = bundle_from(contents);
  } catch (const Json::exception& error) {
    throw ValueError(format("it is damaged: {}", error.what()));
  }
  require(is_consistent(bundle), "it is damaged: its steps do not fit its kernels and tensors");
  return bundle;
}

std::string kernel_text(const CompiledKernel& kernel) { return dump(kernel); }

CompiledKernel parse_kernel(std::string_view text) { return Json::parse(text).get<CompiledKernel>(); }

}  // namespace fw

std::string fusewright::Report::to_json() const { return fw::dump(*this, 2); }

#include "chip/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <span>

#include "chip/text.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr std::size_t max_keys = 500;
constexpr std::size_t max_faults_shown = 8;

struct Unit {
  std::string_view name;
  /// Wider than a double, so that "4.54 TB/s" is the double nearest to 4.54e12.
  long double factor = 1;
  /// The power of the clock's frequency that also multiplies it.
  int clock = 0;
};

struct Scale {
  std::vector<Unit> units;
  double least = 0;
  double most = 0;
  std::string_view range;
};

const Scale& scale_of(Quantity kind) {
  static const Scale scales[] = {
      {{{""}}, 1e-3, 1e9, "0.001 to 1e9"},
      {{{"%", 1e-2L}}, 1e-3, 1, "0.1 % to 100 %"},
      {{{"B"},
        {"KiB", 0x1p10L},
        {"MiB", 0x1p20L},
        {"GiB", 0x1p30L},
        {"TiB", 0x1p40L},
        {"kB", 1e3L},
        {"KB", 1e3L},
        {"MB", 1e6L},
        {"GB", 1e9L},
        {"TB", 1e12L}},
       64,
       0x1p50,
       "64 B to 1024 TiB"},
      {{{"Hz"}, {"MHz", 1e6L}, {"GHz", 1e9L}}, 1e6, 1e11, "1 MHz to 100 GHz"},
      {{{"s"},
        {"ms", 1e-3L},
        {"us", 1e-6L},
        {"\u00b5s", 1e-6L},
        {"\u03bcs", 1e-6L},
        {"ns", 1e-9L},
        {"cycles", 1, -1},
        {"cycle", 1, -1}},
       1e-15,
       1,
       "at most 1 s"},
      {{{"B/s"}, {"MB/s", 1e6L}, {"GB/s", 1e9L}, {"TB/s", 1e12L}, {"GiB/s", 0x1p30L}, {"B/cycle", 1, 1}},
       1e6,
       1e17,
       "1 MB/s to 100000 TB/s"},
      {{{"fJ", 1e-15L}, {"pJ", 1e-12L}, {"nJ", 1e-9L}}, 1e-21, 1e-5, "at most 10000 nJ"},
      {{{"mW", 1e-3L}, {"W"}, {"kW", 1e3L}}, 1e-9, 1e6, "at most 1000 kW"},
  };
  return scales[static_cast<int>(kind)];
}

/// The number that starts the text, and what follows it.
std::optional<std::pair<long double, std::string_view>> number_and_unit(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  long double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number)) return std::nullopt;
  return std::pair(number, trimmed(text.substr(end - text.data())));
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (c == b[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, diagonal + 1});
    }
  }
  return row.back();
}

const std::string* likely_meant(std::string_view key, std::span<const std::string> known) {
  if (known.empty() || key.size() > 100) return nullptr;
  const auto distance = [&](const std::string& other) { return edit_distance(key, other); };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  return distance(nearest) <= 3 ? &nearest : nullptr;
}

std::string_view section_of(std::string_view key) {
  const std::size_t dot = key.rfind('.');
  return key.substr(0, dot == std::string_view::npos ? 0 : dot);
}

/// Where a line's comment starts. A `#` between double quotes is text.
std::size_t comment_start(std::string_view line) {
  bool quoted = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') quoted = !quoted;
    if (line[i] == '#' && !quoted) return i;
  }
  return line.size();
}

}  // namespace

Settings::Settings(std::string_view text) {
  std::string section;
  for (const std::string_view line : lines_of(text)) {
    read_line(trimmed(line.substr(0, comment_start(line))), ++lines_, section);
    if (settings_.size() + sections_.size() + faults_.size() > max_keys) {
      faults_.push_back({lines_, format("a chip file has at most {} keys", max_keys)});
      break;
    }
  }
}

void Settings::read_line(std::string_view line, int number, std::string& section) {
  if (line.empty()) return;
  if (line.starts_with('[') && line.ends_with(']')) {
    section = lower_case(trimmed(line.substr(1, line.size() - 2)));
    sections_.emplace_back(section, number);
    return;
  }
  const std::size_t equals = line.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    faults_.push_back({number, format("'{}' is neither 'key = value' nor '[section]'", excerpt(line))});
    return;
  }
  const std::string key = (section.empty() ? "" : section + ".") + lower_case(trimmed(line.substr(0, equals)));
  std::string_view value = trimmed(line.substr(equals + 1));
  if (value.size() >= 2 && value.front() == value.back() && (value.front() == '"' || value.front() == '\'')) {
    value = value.substr(1, value.size() - 2);
  }
  if (const Setting* earlier = find(key)) {
    faults_.push_back({number, format("{} was already given on line {}", excerpt(key), earlier->line)});
  } else {
    settings_.push_back({.key = key, .text = std::string(value), .line = number});
  }
}

Setting* Settings::find(std::string_view key) {
  const auto found = std::ranges::find(settings_, key, &Setting::key);
  return found == settings_.end() ? nullptr : &*found;
}

bool Settings::has(std::string_view key) {
  if (find(key) != nullptr) return true;
  absent_.emplace_back(key);
  return false;
}

bool Settings::has_section(std::string_view name) const {
  return std::ranges::any_of(settings_, [&](const Setting& setting) { return section_of(setting.key) == name; });
}

Setting* Settings::take(std::string_view key) {
  if (has(key)) {
    Setting* setting = find(key);
    setting->used = true;
    return setting;
  }
  const auto section = std::ranges::find(sections_, section_of(key), [](const auto& each) { return each.first; });
  const int elsewhere = section_of(key).empty() ? 1 : std::max(lines_, 1);
  faults_.push_back(
      {section == sections_.end() ? elsewhere : section->second, format("{} is missing", key), std::string(key)});
  return nullptr;
}

void Settings::refuse(std::string_view key, std::string_view reason) {
  if (const Setting* setting = find(key)) {
    faults_.push_back({setting->line, format("{} = {}: {}", key, excerpt(setting->text), reason)});
  }
}

std::string Settings::text(std::string_view key) {
  const Setting* setting = take(key);
  if (setting == nullptr) return "";
  if (setting->text.empty()) refuse(key, "it needs a value");
  if (std::ranges::any_of(setting->text, [](unsigned char c) { return c < ' ' && c != '\t'; })) {
    refuse(key, "it holds a control character");
  }
  return setting->text;
}

int Settings::choice(std::string_view key, std::initializer_list<std::string_view> words) {
  const Setting* setting = take(key);
  if (setting == nullptr) return 0;
  const auto* const found = std::ranges::find(words, lower_case(setting->text));
  if (found != words.end()) return static_cast<int>(found - words.begin());
  refuse(key, "it must be one of " + join(words));
  return 0;
}

i64 Settings::count(std::string_view key, i64 most) {
  Setting* setting = take(key);
  if (setting == nullptr) return 1;
  const auto parts = number_and_unit(setting->text);
  if (!parts || !parts->second.empty() || parts->first < 1 || parts->first > most ||
      parts->first != std::floor(parts->first)) {
    refuse(key, format("it must be a whole number from 1 to {}", most));
    return 1;
  }
  setting->value = static_cast<double>(parts->first);
  return static_cast<i64>(parts->first);
}

double Settings::quantity(std::string_view key, Quantity kind, bool may_be_zero) {
  const Scale& scale = scale_of(kind);
  Setting* setting = take(key);
  if (setting == nullptr) return scale.most;
  const auto parts = number_and_unit(setting->text);
  const auto unit = parts ? std::ranges::find(scale.units, parts->second, &Unit::name) : scale.units.end();
  if (unit == scale.units.end()) {
    std::vector<std::string_view> names;
    for (const Unit& each : scale.units) {
      if (each.name.empty() || static_cast<unsigned char>(each.name[0]) < 0x80) names.push_back(each.name);
    }
    const bool has_comma = setting->text.find(',') != std::string::npos;
    refuse(key, has_comma                  ? "write the number without a comma, and with a point for a fraction"
                : kind == Quantity::Number ? "it must be a number"
                                           : "it must be a number and one of the units " + join(names));
    return scale.most;
  }
  const auto value = static_cast<double>(parts->first * unit->factor * std::pow(hertz_, unit->clock));
  if (!(may_be_zero && value == 0) && (value < scale.least || value > scale.most)) {
    refuse(key, value <= 0 ? (may_be_zero ? "it cannot be negative" : "it must be more than 0")
                           : format("it is out of range ({})", scale.range));
    return scale.most;
  }
  setting->value = value;
  return value;
}

void Settings::stop_if_faulty(std::string_view source) const {
  if (faults_.empty()) return;
  std::vector<Fault> faults = faults_;
  std::ranges::stable_sort(faults, {}, &Fault::line);
  std::vector<std::string> texts;
  for (const Fault& fault : std::span(faults).first(std::min(faults.size(), max_faults_shown))) {
    texts.push_back(format("line {}: {}", fault.line, fault.text));
  }
  if (faults.size() > texts.size()) texts.push_back(format("and {} more", faults.size() - texts.size()));
  throw ValueError(format("{}, {}", source, join(texts, "; ")));
}

std::vector<Setting> Settings::finish(std::string_view source) {
  std::vector<std::string> known = absent_;
  for (const Setting& setting : settings_) {
    if (setting.used) known.push_back(setting.key);
  }
  for (const Setting& setting : settings_) {
    if (setting.used) continue;
    std::string text = format("'{}' is not a key of this kind of chip", excerpt(setting.key));
    if (const std::string* meant = likely_meant(setting.key, known)) {
      text = format("unknown key '{}' (did you mean '{}'?)", excerpt(setting.key), *meant);
      std::erase_if(faults_, [&](const Fault& fault) { return fault.missing_key == *meant; });
    }
    faults_.push_back({setting.line, text});
  }
  stop_if_faulty(source);
  return settings_;
}

std::string with_setting(std::string_view text, std::string_view key, std::string_view value) {
  require(format("{}{}", key, value).find_first_of("\r\n#[=\"") == std::string::npos,
          "cannot set '{}' to '{}': neither may hold a line break or any of # [ = \"", excerpt(key), excerpt(value));
  const std::string wanted = lower_case(trimmed(key));
  const std::string_view wanted_section = section_of(wanted);
  const std::string name = wanted.substr(wanted_section.empty() ? 0 : wanted_section.size() + 1);
  std::string new_value(trimmed(value));

  std::vector<std::string> lines;
  for (const std::string_view line : lines_of(text)) lines.emplace_back(line);
  Settings settings(text);
  if (const Setting* old = settings.find(wanted)) {
    const auto old_parts = number_and_unit(old->text);
    const auto new_parts = number_and_unit(new_value);
    if (old_parts && new_parts && new_parts->second.empty() && !old_parts->second.empty()) {
      new_value += format(" {}", old_parts->second);
    }
    // The old comment gave the source of the old value.
    std::string& line = lines[old->line - 1];
    line = format("{}= {}  # edited", line.substr(0, line.find('=')), new_value);
  } else if (wanted_section.empty()) {
    lines.insert(lines.begin(), format("{} = {}  # edited", name, new_value));
  } else {
    lines.push_back(format("\n[{}]\n{} = {}  # edited", wanted_section, name, new_value));
  }
  return join(lines, "\n") + "\n";
}

}  // namespace fw

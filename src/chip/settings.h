#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/numbers.h"

// The syntax of a chip file: `[section]` lines, `key = value` lines, and comments from `#` on. Values carry units.

namespace fw {

enum class Quantity : std::uint8_t { Number, Share, Bytes, Frequency, Time, Bandwidth, Energy, Power };

/// A key as it was read.
struct Setting {
  /// "section.key", in lower case.
  std::string key;
  std::string text;
  int line = 0;
  /// In bytes, seconds, joules and what follows from them. Unset for words.
  std::optional<double> value;
  bool used = false;
};

/// Hands out a file's values by key, and gathers what is wrong with them until `finish`. A key that is missing or wrong
/// yields a harmless value meanwhile.
class Settings {
 public:
  explicit Settings(std::string_view text);

  /// Makes "cycles" and "B/cycle" usable.
  void set_clock(double hertz) { hertz_ = hertz; }

  /// Null if the file lacks the key.
  Setting* find(std::string_view key);
  /// Also marks the key as one that the file may have.
  bool has(std::string_view key);
  [[nodiscard]] bool has_section(std::string_view name) const;

  std::string text(std::string_view key);
  /// The position of the value among the words.
  int choice(std::string_view key, std::initializer_list<std::string_view> words);
  bool flag(std::string_view key) { return choice(key, {"no", "yes"}) == 1; }
  i64 count(std::string_view key, i64 most);
  double positive(std::string_view key, Quantity kind) { return quantity(key, kind, false); }
  double non_negative(std::string_view key, Quantity kind) { return quantity(key, kind, true); }

  /// Records a fault of a key that is present.
  void refuse(std::string_view key, std::string_view reason);
  /// Throws ValueError with the faults so far, each with its line.
  void stop_if_faulty(std::string_view source) const;
  /// The same, after adding the keys that were never asked for. Returns the others.
  std::vector<Setting> finish(std::string_view source);

 private:
  struct Fault {
    int line = 0;
    std::string text;
    /// Set if this is a missing key, which a misspelt one may explain.
    std::string missing_key;
  };

  void read_line(std::string_view line, int number, std::string& section);
  Setting* take(std::string_view key);
  double quantity(std::string_view key, Quantity kind, bool may_be_zero);

  std::vector<Setting> settings_;
  std::vector<std::pair<std::string, int>> sections_;
  std::vector<std::string> absent_;
  std::vector<Fault> faults_;
  int lines_ = 0;
  double hertz_ = 0;
};

/// The text with one value replaced or added. A number without a unit takes that of the value it replaces.
std::string with_setting(std::string_view text, std::string_view key, std::string_view value);

}  // namespace fw

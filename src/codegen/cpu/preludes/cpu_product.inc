
// One tile of a contraction: state[row][column] += the sum over depth of packed[row][depth] * streamed(depth, column).
//
// A `Shape` holds the constants:
//   rows, columns, depth          the largest tile
//   group_rows, group_columns     the vectors of sums that stay in registers
//   chain                         the terms that a lane sums before it adds to memory
//   slab_steps                    the steps of each slab of the depth, or 0 if it has none
//   common_steps                  a divisor of the steps of every slab and chain
//   parts                         the steps that decode one bundle of codes
//   held                          how many values of the streamed side do not change within a slab or a chain
//   holds_offsets                 whether the first of those leads to the offsets of a zero point, unless it is NaN
//   scales_sums                   whether the last is a factor, which multiplies the sums and not the terms
//   reads_state                   whether the streamed side is just a state
//   overwrites                    whether the state is to be set, and not added to
//   along_depth                   whether lanes run along the depth, and not along the columns
//   keep_panel                    whether the first group of rows leaves the streamed vectors for the other groups
//   narrow_panels                 whether a panel can cross the tile's last column
//   short_vectors                 whether lanes along the depth can cross the tile's end
//   short_chains                  whether a chain can be cut short
//   packed_pitch, state_pitch     the elements from a row to the next
//   packed_step                   and from one point of the depth to the next
//   prefetch_bits                 what the streamed side loads for one element, or 0 for no prefetch
//   runs_touch                    whether those loads go on from the end of one run along the lanes into the next
//   next_depth, next_column       where the next tile starts, seen from this one

namespace fw_kernel {
namespace {

constexpr int line_bytes = 64;
/// About what one core can have on its way from memory.
constexpr int least_lead_bytes = 4096;

/// Hides where a pointer came from, so that what is addressed from it shares one register.
template <class T>
FW_INLINE T* detached(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Calls `Runs` runs of `RunBytes` into the cache. The work is spread over `Calls` calls of `Steps` steps, so that it
/// overlaps the arithmetic.
template <i64 Runs, i64 RunBytes, i64 Calls, int Steps>
class Prefetcher {
 public:
  FW_INLINE Prefetcher(u64 start, u64 pitch) : run_(start), pitch_(pitch) {}

  FW_INLINE void begin_call() {
    if constexpr (across_runs) {
      next_ = run_;
      run_ += step_bytes;
    } else if constexpr (RunBytes != 0) {
      next_ = run_ - pitch_;  // Steps that outlast the runs ask for what is already there.
      FW_NO_UNROLL for (i64 i = 0; i < runs_per_call && runs_left_ > 0; ++i) {
        next_ = run_ + done_;
        if (!by_step) fetch<call_bytes>(next_);
        done_ += call_bytes;
        if (done_ >= RunBytes) done_ = 0, run_ += pitch_, --runs_left_;
      }
    }
  }

  FW_INLINE void step() {
    if constexpr (across_runs || by_step) {
      fetch<step_bytes>(next_);
      next_ += across_runs ? pitch_ : step_bytes;
    }
  }

 private:
  template <i64 Bytes>
  static FW_INLINE void fetch(u64 address) {
    FW_UNROLL for (i64 byte = 0; byte < Bytes; byte += line_bytes)
        __builtin_prefetch((const void*)(address + byte), 0, 2);
  }

  /// Memory serves the order of addresses fastest, but with few calls that would take long bursts, which stall.
  static constexpr bool across_runs = Runs == Steps && Calls < Runs && 2 * RunBytes >= Calls * line_bytes;
  static constexpr i64 runs_per_call = ceil_div(Runs, Calls);
  static constexpr i64 share = ceil_div(RunBytes, Calls < Runs ? 1 : Calls / Runs);
  static constexpr i64 step_bytes = across_runs ? ceil_div(RunBytes, Calls) : ceil_div(share, Steps);
  /// A short burst costs fewer instructions than a fetch at each step.
  static constexpr bool by_step =
      runs_per_call == 1 && step_bytes <= 8 * line_bytes && (2 * step_bytes >= line_bytes || share > 32 * line_bytes);
  static constexpr i64 call_bytes = by_step ? step_bytes * Steps : ceil_div(share, line_bytes) * line_bytes;

  u64 run_;
  u64 pitch_;
  u64 next_ = 0;
  i64 done_ = 0;
  i64 runs_left_ = Runs;
};

template <int Count>
struct Held {
  Reals at[Count > 0 ? Count : 1];
};

template <class Shape>
struct Product {
  using Values = Held<Shape::held>;

  static constexpr bool along_depth = Shape::along_depth;
  static constexpr int chain = Shape::chain;
  static constexpr int group_rows = Shape::group_rows;
  static constexpr int group_columns = Shape::group_columns;
  static constexpr int parts = Shape::parts;
  static constexpr bool has_slabs = Shape::slab_steps != 0;
  static constexpr int slab_steps = has_slabs ? Shape::slab_steps : chain;
  static constexpr int depth_step = along_depth ? lanes : 1;
  static constexpr int column_step = along_depth ? 1 : lanes;
  static constexpr i64 panel_depth = chain * depth_step;
  static constexpr i64 panel_width = group_columns * column_step;
  static constexpr i64 groups = ceil_div(Shape::rows, group_rows);
  static constexpr i64 sums_pitch = along_depth ? group_columns * lanes : Shape::state_pitch;
  static constexpr i64 slab_depth = has_slabs ? Shape::slab_steps * depth_step : Shape::depth;
  static constexpr i64 slabs_pitch = ceil_div(Shape::depth / slab_depth, lanes) * lanes;
  /// A state this large has left L1 when its turn comes again, and chains this long give it time to return.
  static constexpr bool has_far_state = !along_depth && Shape::rows * Shape::columns > 8192 && chain >= 64;
  static constexpr int scale = Shape::held > 0 ? Shape::held - 1 : 0;

  // A strip is the panels that lie side by side along the lanes. While one is multiplied, a later one is fetched.
  static constexpr i64 strip_length = along_depth ? Shape::depth : Shape::columns;
  static constexpr i64 strip_panels = ceil_div(strip_length, along_depth ? panel_depth : panel_width);
  static constexpr i64 strip_runs = along_depth ? group_columns : chain / parts;
  static constexpr i64 strip_bytes = strip_runs * (strip_length * Shape::prefetch_bits / 8);
  static constexpr i64 fetched_runs = Shape::runs_touch ? 1 : strip_runs;
  /// The columns or the depth of a strip, and how far ahead the later one starts.
  static constexpr i64 strip_width = along_depth ? group_columns : chain;
  static constexpr i64 lead = strip_width * (strip_bytes == 0 ? 1 : ceil_div(least_lead_bytes, strip_bytes));
  using Ahead = Prefetcher<fetched_runs, strip_bytes / fetched_runs, strip_panels * groups, chain / parts>;

  /// For the strip that starts at `first`, in a tile whose strips end at `end`.
  template <class Address>
  static FW_INLINE Ahead ahead_of(i64 first, i64 end, Address address) {
    const auto at = [=](i64 k, i64 n) FW_LAMBDA { return has_slabs ? address(k / slab_depth, 0, n) : address(0, k, n); };
    constexpr i64 run_width = along_depth ? 1 : parts;
    const u64 pitch = (along_depth ? address(0, 0, 1) : address(0, parts, 0)) - at(0, 0);
    const i64 later = first + lead;
    if (later < end) return Ahead(at(0, 0) + later / run_width * pitch, pitch);
    return Ahead(at(Shape::next_depth, Shape::next_column) + (later - end) / strip_width * strip_runs * pitch, pitch);
  }

  /// Where one panel's work lies. Its `steps` whole vectors may be followed by a short one, which is in `buffer`.
  struct Panel {
    const float* packed;
    float* sums;
    float* buffer;
    i64 rows;
    int steps;
    bool has_tail;
    bool overwrites;

    FW_INLINE float* at(i64 step, int j) const { return buffer + (step * group_columns + j) * lanes; }
  };

  // A source gives the vectors of one panel. `slab` counts from the panel's start, `step` from the slab's to that of a
  // bundle, and `j` is a column of vectors.

  struct FromBuffer {
    static constexpr bool needs_scale = false;
    static constexpr bool only_reads = true;
    Panel panel;

    FW_INLINE Values hold(i64, int, int) const { return {}; }
    FW_INLINE Reals get(const Values&, i64 slab, i64 step, int part, int j, int) const {
      return read(panel.at(slab * slab_steps + step + part, j));
    }
  };

  /// Computes the panel that starts at depth `k` and column `n`.
  template <class Hold, class Value>
  struct Computed {
    static constexpr bool needs_scale = Shape::scales_sums;
    static constexpr bool only_reads = Shape::reads_state;
    Hold held_at;
    Value value_at;
    i64 k;
    i64 n;
    /// Whether all its offsets are usable.
    bool whole = false;

    FW_INLINE i64 in_tile(i64 slab) const { return has_slabs ? k / slab_depth + slab : 0; }
    FW_INLINE Values hold(i64 slab, int j, int count) const { return held_at(in_tile(slab), n + j * column_step, count); }
    FW_INLINE Reals get(const Values& held, i64 slab, i64 step, int part, int j, int count) const {
      return value_at(held, in_tile(slab), (has_slabs ? 0 : k) + step * depth_step, n + j * column_step, count, part, whole);
    }
  };

  /// Leaves what it computes in the buffer.
  template <class Source>
  struct Keeping : Source {
    Panel panel;

    FW_INLINE Reals get(const Values& held, i64 slab, i64 step, int part, int j, int count) const {
      const Reals x = Source::get(held, slab, step, part, j, count);
      write(panel.at(slab * slab_steps + step + part, j), x);
      return x;
    }
  };

  template <int Rows, class Body>
  static FW_INLINE void each_sum(Body body) {
    FW_UNROLL for (int i = 0; i < Rows; ++i) {
      FW_UNROLL for (int j = 0; j < group_columns; ++j) body(i, j);
    }
  }

  /// The shorter side is held in registers while the longer one passes by.
  template <int Rows, class Right>
  static FW_INLINE void multiply_step(Reals (&sums)[Rows][group_columns], const float* packed, i64 step, Right right) {
    const auto left = [=](int row) FW_LAMBDA {
      const float* from = packed + row * Shape::packed_pitch + step * depth_step * Shape::packed_step;
      return along_depth ? read(from) : splat(*from);
    };
    // A side that is read in place, across its rows, takes a new line at each step.
    if constexpr (Shape::packed_step * 4 > line_bytes) __builtin_prefetch(packed + (step + 8) * Shape::packed_step);
    if constexpr (group_columns <= Rows) {
      Reals held[group_columns];
      FW_UNROLL for (int j = 0; j < group_columns; ++j) held[j] = right(j);
      FW_UNROLL for (int i = 0; i < Rows; ++i) {
        const Reals x = left(i);
        FW_UNROLL for (int j = 0; j < group_columns; ++j) accumulate(sums[i][j], x, held[j]);
      }
    } else {
      Reals held[Rows];
      FW_UNROLL for (int i = 0; i < Rows; ++i) held[i] = left(i);
      FW_UNROLL for (int j = 0; j < group_columns; ++j) {
        const Reals x = right(j);
        FW_UNROLL for (int i = 0; i < Rows; ++i) accumulate(sums[i][j], held[i], x);
      }
    }
  }

  /// One slab, or without slabs the whole chain.
  template <int Rows, class Fetcher, class Source>
  static FW_INLINE void multiply_slab(Reals (&sums)[Rows][group_columns], const float* packed, i64 slab, i64 steps,
                                      Fetcher& ahead, const Source& source) {
    Values held[group_columns];
    FW_UNROLL for (int j = 0; j < group_columns; ++j) held[j] = source.hold(slab, j, lanes);
    Reals unscaled[Rows][group_columns];
    each_sum<Rows>([&](int i, int j) FW_LAMBDA { unscaled[i][j] = Source::needs_scale ? Reals{} : sums[i][j]; });
    // Counting takes a tenth of the instructions of a step that only reads.
    constexpr int bundles = Source::only_reads && parts == 1 && Shape::common_steps % 4 == 0 ? 4 : 1;
    FW_NO_UNROLL for (i64 start = 0; start < steps; start += bundles * parts) {
      FW_UNROLL for (int i = 0; i < bundles * parts; ++i) {
        const i64 step = start + i - i % parts;
        if (i % parts == 0) ahead.step();
        multiply_step(unscaled, packed, slab * slab_steps + start + i,
                      [&](int j) FW_LAMBDA { return source.get(held[j], slab, step, i % parts, j, lanes); });
      }
    }
    each_sum<Rows>([&](int i, int j) FW_LAMBDA {
      sums[i][j] = Source::needs_scale ? multiply_add(unscaled[i][j], held[j].at[scale], sums[i][j]) : unscaled[i][j];
    });
  }

  template <int Rows, class Fetcher, class Source>
  static FW_INLINE void multiply_group(Panel panel, i64 row, Fetcher& ahead, const Source& source) {
    const float* packed = detached(panel.packed + row * Shape::packed_pitch);
    float* sums = detached(panel.sums + row * sums_pitch);
    Reals fresh[Rows][group_columns];
    each_sum<Rows>([&](int i, int j) FW_LAMBDA { fresh[i][j] = Reals{}; });
    if constexpr (has_far_state) {
      each_sum<Rows>([&](int i, int j) FW_LAMBDA {
        if (j * lanes * 4 % line_bytes == 0) __builtin_prefetch(sums + i * sums_pitch + j * lanes, 1);
      });
    }
    ahead.begin_call();
    if constexpr (has_slabs) {
      FW_NO_UNROLL for (i64 slab = 0; slab < panel.steps / slab_steps; ++slab) {
        multiply_slab(fresh, packed, slab, slab_steps, ahead, source);
      }
    } else if (!Source::needs_scale || panel.steps > 0) {
      multiply_slab(fresh, packed, 0, panel.steps, ahead, source);
    }
    if constexpr (Shape::short_vectors) {
      const auto tail = [&](int j) FW_LAMBDA { return read(panel.at(panel.steps, j)); };
      if (panel.has_tail) multiply_step(fresh, packed, panel.steps, tail);
    }
    const auto sum = [=](int i, int j) FW_LAMBDA { return sums + i * sums_pitch + j * lanes; };
    if (!panel.overwrites) each_sum<Rows>([&](int i, int j) FW_LAMBDA { fresh[i][j] += read(sum(i, j)); });
    each_sum<Rows>([&](int i, int j) FW_LAMBDA { write(sum(i, j), fresh[i][j]); });
  }

  /// Multiplies the groups from row `First` on. The last may run past the rows, into parts of the tiles that nothing
  /// uses.
  template <int First, class Fetcher, class Source>
  static FW_INLINE void multiply_groups(Panel panel, Fetcher& ahead, const Source& source) {
    constexpr i64 whole = Shape::rows / group_rows * group_rows;
    if constexpr (First < whole) {
      FW_NO_UNROLL for (i64 row = First; row < smaller(panel.rows, whole); row += group_rows) {
        multiply_group<group_rows>(panel, row, ahead, source);
      }
    }
    if constexpr (whole < Shape::rows) {
      if (panel.rows > whole) multiply_group<Shape::rows - whole>(panel, whole, ahead, source);
    }
  }

  /// Computes the vectors from step `start` on into the buffer, with zeros outside the `depth` by `columns` elements
  /// that exist.
  template <class Source>
  static __attribute__((noinline)) void fill_edge(float* buffer, int start, i64 depth, i64 columns, Source source) {
    FW_NO_UNROLL for (int j = 0; j < group_columns; ++j) {
      for (i64 step = start; step * depth_step < depth; ++step) {
        const int count = smaller(lanes, along_depth ? depth - step * lanes : columns - j * lanes);
        Reals x{};
        if (j * column_step < columns) {
          const Values held = source.hold(step / slab_steps, j, count);
          x = source.get(held, step / slab_steps, step % slab_steps - step % parts, step % parts, j, count);
          x = first_lanes(count, Source::needs_scale ? x * held.at[scale] : x, Reals{});
        }
        write(buffer + (step * group_columns + j) * lanes, x);
      }
    }
  }

  static __attribute__((noinline)) void multiply_buffer(Panel panel) {
    Prefetcher<1, 0, 1, 1> nothing(0, 0);
    multiply_groups<0>(panel, nothing, FromBuffer{panel});
  }

  /// One panel of a tile of `depth` by `columns`.
  template <class Source>
  static FW_INLINE void multiply_panel(const float* packed, float* sums, float* buffer, i64 rows, i64 depth,
                                       i64 columns, Ahead& ahead, const Source& source) {
    const i64 k = source.k, n = source.n;
    const i64 length = Shape::short_chains ? smaller(depth - k, panel_depth) : panel_depth;
    const bool overwrites = (along_depth || Shape::overwrites) && (Shape::depth <= panel_depth || k == 0);
    const Panel panel{packed + k * Shape::packed_step, sums, buffer, rows, int(length / depth_step), length % depth_step != 0, overwrites};
    if constexpr (Shape::narrow_panels) {
      if (__builtin_expect(n + panel_width > columns, 0)) {
        fill_edge(buffer, 0, length, columns - n, source);
        return multiply_buffer(panel);
      }
    }
    if constexpr (Shape::short_vectors) {
      if (panel.has_tail) fill_edge(buffer, panel.steps, length, columns - n, source);
    }
    constexpr bool keeps = Shape::keep_panel && groups > 1;
    const auto compute = [&](bool whole) FW_LAMBDA {
      Source settled = source;
      settled.whole = whole;
      if constexpr (keeps) {
        multiply_group<group_rows>(panel, 0, ahead, Keeping<Source>{settled, panel});
      } else {
        multiply_groups<0>(panel, ahead, settled);
      }
    };
    if constexpr (Shape::holds_offsets) {
      source.whole ? compute(true) : compute(false);
    } else {
      compute(false);
    }
    if constexpr (keeps) multiply_groups<group_rows>(panel, ahead, FromBuffer{panel});
  }

  /// With lanes along the depth, a held value is one number. Those of a strip are therefore computed beforehand, with
  /// lanes along the slabs. Returns what reads them.
  template <class Hold>
  static FW_INLINE auto held_in_strip(float* room, i64 depth, i64 columns, i64 first_column, Hold hold, Ints& unusable) {
    if constexpr (!has_slabs || Shape::held == 0) {
      return hold;
    } else {
      const i64 slabs = depth / slab_depth;
      const auto at = [=](int value, i64 slab, i64 n) FW_LAMBDA {
        return room + (value * group_columns + (n - first_column)) * slabs_pitch + slab;
      };
      FW_NO_UNROLL for (i64 n = first_column; n < smaller(first_column + group_columns, columns); ++n) {
        const auto keep = [&](i64 slab, int count) FW_LAMBDA {
          const Values held = hold(slab, n, count);
          if (Shape::holds_offsets) unusable |= held.at[0] != held.at[0];
          FW_UNROLL for (int value = 0; value < Shape::held; ++value) write(at(value, slab, n), held.at[value]);
        };
        i64 slab = 0;
        for (; slab + lanes <= slabs; slab += lanes) keep(slab, lanes);
        if (slab < slabs) keep(slab, slabs - slab);
      }
      return [=](i64 slab, i64 n, int) FW_LAMBDA {
        Values held;
        FW_UNROLL for (int value = 0; value < Shape::held; ++value) held.at[value] = splat(*at(value, slab, n));
        return held;
      };
    }
  }

  /// `hold(slab, n, count)` and then `value(held, slab, k, n, count, part, whole)` give `count` lanes of the streamed
  /// side, and `address(slab, k, n)` says where it loads them. `work` has room for a panel and, along the depth, for the
  /// sums and the held values of a strip.
  template <class Hold, class Value, class Address>
  static __attribute__((noinline)) void run(const float* packed, float* state, float* work, i64 rows, i64 depth,
                                            i64 columns, Hold hold, Value value, Address address) {
    if constexpr (along_depth) {
      float* sums = work + chain * group_columns * lanes;
      float* room = sums + ceil_div(Shape::rows * group_columns, lanes) * lanes * lanes;
      for (i64 n = 0; n < columns; n += panel_width) {
        Ahead ahead = ahead_of(n, columns, address);
        Ints unusable{};
        auto held = held_in_strip(room, depth, columns, n, hold, unusable);
        for (i64 k = 0; k < depth; k += panel_depth) {
          multiply_panel(packed, sums, work, rows, depth, columns, ahead,
                         Computed<decltype(held), Value>{held, value, k, n, !any(unusable)});
        }
        for (i64 i = 0; i < rows * group_columns; i += lanes) write(sums + i, sums_of_lanes(sums + i * lanes));
        for (i64 row = 0; row < rows; ++row) {
          FW_UNROLL for (int j = 0; j < group_columns; ++j) {
            float& to = state[row * Shape::state_pitch + n + j];
            to = Shape::overwrites ? sums[row * group_columns + j] : to + sums[row * group_columns + j];
          }
        }
      }
    } else {
      for (i64 k = 0; k < depth; k += panel_depth) {
        Ahead ahead = ahead_of(k, depth, address);
        for (i64 n = 0; n < columns; n += panel_width)
          multiply_panel(packed, state + n, work, rows, depth, columns, ahead, Computed<Hold, Value>{hold, value, k, n});
      }
    }
  }
};

}  // namespace
}  // namespace fw_kernel

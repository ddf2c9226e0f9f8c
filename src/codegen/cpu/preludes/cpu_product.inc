
// One tile of a contraction: state[row][column] += the sum over depth of packed[row][depth] * streamed(depth, column).
//
// A `Shape` holds the constants:
//   rows, columns, depth          the largest tile
//   group_rows, group_columns     the vectors of sums that stay in registers
//   chain                         the terms that a lane sums before it adds to memory
//   along_depth                   whether lanes run along the depth, and not along the columns
//   keep_panel                    whether the first group of rows leaves the streamed vectors for the other groups
//   narrow_panels                 whether a panel can cross the tile's last column
//   short_vectors                 whether lanes along the depth can cross the tile's end
//   short_chains                  whether a chain can be cut short
//   packed_pitch, state_pitch     the elements from a row to the next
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

template <class Shape>
struct Product {
  static constexpr bool along_depth = Shape::along_depth;
  static constexpr int chain = Shape::chain;
  static constexpr int group_rows = Shape::group_rows;
  static constexpr int group_columns = Shape::group_columns;
  static constexpr int depth_step = along_depth ? lanes : 1;
  static constexpr int column_step = along_depth ? 1 : lanes;
  static constexpr i64 panel_depth = chain * depth_step;
  static constexpr i64 panel_width = group_columns * column_step;
  static constexpr i64 groups = ceil_div(Shape::rows, group_rows);
  static constexpr i64 sums_pitch = along_depth ? group_columns * lanes : Shape::state_pitch;

  // A strip is the panels that lie side by side along the lanes. While one is multiplied, a later one is fetched.
  static constexpr i64 strip_length = along_depth ? Shape::depth : Shape::columns;
  static constexpr i64 strip_panels = ceil_div(strip_length, along_depth ? panel_depth : panel_width);
  static constexpr i64 strip_runs = along_depth ? group_columns : chain;
  static constexpr i64 strip_bytes = strip_runs * (strip_length * Shape::prefetch_bits / 8);
  static constexpr i64 fetched_runs = Shape::runs_touch ? 1 : strip_runs;
  /// How many runs ahead that strip starts.
  static constexpr i64 lead = strip_runs * (strip_bytes == 0 ? 1 : ceil_div(least_lead_bytes, strip_bytes));
  using Ahead = Prefetcher<fetched_runs, strip_bytes / fetched_runs, strip_panels * groups, chain>;

  /// For the strip that starts at run `first` of the tile's `runs`.
  template <class Address>
  static FW_INLINE Ahead ahead_of(i64 first, i64 runs, Address address) {
    const u64 pitch = (along_depth ? address(0, 1) : address(1, 0)) - address(0, 0);
    const i64 later = first + lead;
    if (later < runs) return Ahead(address(0, 0) + later * pitch, pitch);
    return Ahead(address(Shape::next_depth, Shape::next_column) + (later - runs) / strip_runs * strip_runs * pitch,
                 pitch);
  }

  /// Where one panel's work lies. Its `steps` whole vectors may be followed by a short one, which is in `buffer`.
  struct Panel {
    const float* packed;
    float* sums;
    float* buffer;
    i64 rows;
    int steps;
    bool has_tail;

    FW_INLINE float* at(i64 step, int j) const { return buffer + (step * group_columns + j) * lanes; }
    FW_INLINE auto reader() const {
      return [*this](i64 step, int j) FW_LAMBDA { return read(at(step, j)); };
    }
  };

  /// The shorter side is held in registers while the longer one passes by.
  template <int Rows, class Right>
  static FW_INLINE void multiply_step(Reals (&sums)[Rows][group_columns], const float* packed, i64 step, Right right) {
    const auto left = [=](int row) FW_LAMBDA {
      const float* from = packed + row * Shape::packed_pitch + step * depth_step;
      return along_depth ? read(from) : splat(*from);
    };
    if constexpr (group_columns <= Rows) {
      Reals held[group_columns];
      FW_UNROLL for (int j = 0; j < group_columns; ++j) held[j] = right(step, j);
      FW_UNROLL for (int i = 0; i < Rows; ++i) {
        const Reals x = left(i);
        FW_UNROLL for (int j = 0; j < group_columns; ++j) sums[i][j] = multiply_add(x, held[j], sums[i][j]);
      }
    } else {
      Reals held[Rows];
      FW_UNROLL for (int i = 0; i < Rows; ++i) held[i] = left(i);
      FW_UNROLL for (int j = 0; j < group_columns; ++j) {
        const Reals x = right(step, j);
        FW_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j] = multiply_add(held[i], x, sums[i][j]);
      }
    }
  }

  template <int Rows, class Fetcher, class Right>
  static FW_INLINE void multiply_group(Panel panel, i64 row, Fetcher& ahead, Right right) {
    const float* packed = detached(panel.packed + row * Shape::packed_pitch);
    float* sums = detached(panel.sums + row * sums_pitch);
    Reals fresh[Rows][group_columns];
    FW_UNROLL for (int i = 0; i < Rows; ++i) {
      FW_UNROLL for (int j = 0; j < group_columns; ++j) fresh[i][j] = Reals{};
    }
    ahead.begin_call();
    FW_NO_UNROLL for (i64 step = 0; step < panel.steps; ++step) {
      ahead.step();
      multiply_step(fresh, packed, step, right);
    }
    if constexpr (Shape::short_vectors) {
      if (panel.has_tail) multiply_step(fresh, packed, panel.steps, panel.reader());
    }
    FW_UNROLL for (int i = 0; i < Rows; ++i) {
      FW_UNROLL for (int j = 0; j < group_columns; ++j) {
        float* to = sums + i * sums_pitch + j * lanes;
        write(to, read(to) + fresh[i][j]);
      }
    }
  }

  /// Multiplies the groups from row `First` on. The last may run past the rows, into parts of the tiles that nothing
  /// uses.
  template <int First, class Fetcher, class Right>
  static FW_INLINE void multiply_groups(Panel panel, Fetcher& ahead, Right right) {
    constexpr i64 whole = Shape::rows / group_rows * group_rows;
    if constexpr (First < whole) {
      FW_NO_UNROLL for (i64 row = First; row < smaller(panel.rows, whole); row += group_rows) {
        multiply_group<group_rows>(panel, row, ahead, right);
      }
    }
    if constexpr (whole < Shape::rows) {
      if (panel.rows > whole) multiply_group<Shape::rows - whole>(panel, whole, ahead, right);
    }
  }

  /// Computes the vectors from step `first` on into the buffer, with zeros outside the `depth` by `columns` elements
  /// that exist.
  template <class Streamed>
  static __attribute__((noinline)) void fill_edge(float* buffer, int first, i64 depth, i64 columns, Streamed streamed) {
    FW_NO_UNROLL for (int j = 0; j < group_columns; ++j) {
      for (i64 step = first; step * depth_step < depth; ++step) {
        const int count = smaller(lanes, along_depth ? depth - step * lanes : columns - j * lanes);
        Reals x{};
        if (j * column_step < columns) x = first_lanes(count, streamed(step * depth_step, j * column_step, count), x);
        write(buffer + (step * group_columns + j) * lanes, x);
      }
    }
  }

  static __attribute__((noinline)) void multiply_buffer(Panel panel) {
    Prefetcher<1, 0, 1, 1> nothing(0, 0);
    multiply_groups<0>(panel, nothing, panel.reader());
  }

  /// The panel that starts at depth `k` and column `n`, in a tile of `depth` by `columns`.
  template <class Streamed>
  static FW_INLINE void multiply_panel(const float* packed, float* sums, float* buffer, i64 rows, i64 depth,
                                       i64 columns, i64 k, i64 n, Ahead& ahead, Streamed streamed) {
    const i64 length = Shape::short_chains ? smaller(depth - k, panel_depth) : panel_depth;
    const Panel panel{packed + k, sums, buffer, rows, int(length / depth_step), length % depth_step != 0};
    const auto shifted = [=](i64 dk, i64 dn, int count) FW_LAMBDA { return streamed(k + dk, n + dn, count); };
    if constexpr (Shape::narrow_panels) {
      if (__builtin_expect(n + panel_width > columns, 0)) {
        fill_edge(buffer, 0, length, columns - n, shifted);
        return multiply_buffer(panel);
      }
    }
    if constexpr (Shape::short_vectors) {
      if (panel.has_tail) fill_edge(buffer, panel.steps, length, columns - n, shifted);
    }
    const auto computed = [=](i64 step, int j) FW_LAMBDA { return shifted(step * depth_step, j * column_step, lanes); };
    if constexpr (Shape::keep_panel && groups > 1) {
      multiply_group<group_rows>(panel, 0, ahead, [=](i64 step, int j) FW_LAMBDA {
        const Reals x = computed(step, j);
        write(panel.at(step, j), x);
        return x;
      });
      multiply_groups<group_rows>(panel, ahead, panel.reader());
    } else {
      multiply_groups<0>(panel, ahead, computed);
    }
  }

  /// `streamed(k, n, count)` gives `count` lanes, and `address(k, n)` says where it loads them. `work` has room for a
  /// panel and, along the depth, for `rows * group_columns` vectors.
  template <class Streamed, class Address>
  static __attribute__((noinline)) void run(const float* packed, float* state, float* work, i64 rows, i64 depth,
                                            i64 columns, Streamed streamed, Address address) {
    if constexpr (along_depth) {
      float* sums = work + chain * group_columns * lanes;
      for (i64 n = 0; n < columns; n += panel_width) {
        Ahead ahead = ahead_of(n, columns, address);
        fill(sums, Shape::rows * sums_pitch, Reals{});
        for (i64 k = 0; k < depth; k += panel_depth)
          multiply_panel(packed, sums, work, rows, depth, columns, k, n, ahead, streamed);
        for (i64 row = 0; row < rows; ++row) {
          FW_UNROLL for (int j = 0; j < group_columns; ++j) {
            state[row * Shape::state_pitch + n + j] += sum_of_lanes<float>(read(sums + row * sums_pitch + j * lanes));
          }
        }
      }
    } else {
      for (i64 k = 0; k < depth; k += panel_depth) {
        Ahead ahead = ahead_of(k, depth, address);
        for (i64 n = 0; n < columns; n += panel_width)
          multiply_panel(packed, state + n, work, rows, depth, columns, k, n, ahead, streamed);
      }
    }
  }
};

}  // namespace
}  // namespace fw_kernel

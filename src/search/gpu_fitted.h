#pragma once

// The constants of gpu_demand.cpp, fitted to timings of our kernels on an H200. Latencies are in cycles.

namespace fw {

constexpr double barrier_latency = 15;
constexpr double group_product_latency = 60;
constexpr double warp_product_latency = 4.2;
constexpr double finish_latency = 120;
/// A chip's rates are those that it sustains. Matrix units and shared memory take this share of that time in a kernel,
/// and requests to L2 the other, since the slowest of several resources is counted with a margin.
constexpr double core_time_share = 0.85;
constexpr double l2_time_share = 0.7;
/// The rate of warp-level matrix instructions on a chip that also has warp-group ones.
constexpr double warp_unit_share = 0.67;

// The copy engine.
/// The thread that drives it takes this long over a step, and over each box.
constexpr double step_issue_latency = 56;
constexpr double box_issue_latency = 72;
/// The engine takes this long over a box, over each row, and over one that lies past the end of its tensor.
constexpr double box_latency = 31;
constexpr double row_latency = 0.7;
constexpr double missing_row_latency = 2.8;
/// What its copies take beyond a thread's loads, and what passes before the first.
constexpr double engine_latency = 310;
constexpr double engine_start_latency = 170;
/// What multicast adds to those two.
constexpr double multicast_latency = 70;
constexpr double multicast_start_latency = 490;
/// The share of what neighbouring boxes both copy that comes from device memory twice.
constexpr double overlap_share = 0.75;

// Loads and rings.
/// Each row of a tile is a request of its own, and a short one costs as much as this.
constexpr double min_request_bytes = 92;
/// The rate at which the tiles of one step arrive.
constexpr double arrival_bytes_per_cycle = 156;
/// The instructions that find and guard one vector, when threads load it, copy it or shift it.
constexpr double load_instructions = 4;
constexpr double copy_instructions = 3.5;
constexpr double shift_instructions = 60;
/// Threads that copy wait for room in the queue to L2, and start no products meanwhile.
constexpr double copy_bytes_per_cycle = 190;
/// What device memory loses to threads' loads, which cannot ask L2 to drop their lines first.
constexpr double thread_load_loss = 0.055;
/// Blocks with long queues drift apart, and memory idles while the last ones end: for this share of what was queued.
constexpr double queue_share = 0.036;
/// The share of a ring's stage that is being read rather than filled, and what products that overlap steps add.
constexpr double idle_stages = 0.22;
constexpr double held_stages = 0.5;
/// The steps in flight of loads into registers.
constexpr double direct_steps_in_flight = 1.1;

// Merges.
/// The rate at which a block of a cluster takes in the others' states.
constexpr double merge_bytes_per_cycle = 17;
/// The same for the parts that warps have summed along the depth.
constexpr double parts_bytes_per_cycle = 45;

/// Counted in compiled code: what it takes to decode one narrow code in a pair and hand it to the unit, and to scale
/// it.
constexpr double decode_instructions = 1.35;
constexpr double scale_instructions = 0.6;

}  // namespace fw

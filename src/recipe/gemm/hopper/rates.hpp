#pragma once

namespace kw::recipe {

/// The cost model's numbers. They are fitted together to the times of some thousands of kernels, so none is a fact
/// about the chip on its own. Times are in microseconds. scripts/fit_rates.py reads and rewrites this struct, whose
/// members must all be doubles above zero.
struct Rates {
  double column_time = 0.000241;  // For each column of a wgmma.
  double shared_read_factor = 1.09;
  double step_time = 0.045;
  double lone_step_time = 0.0421;  // With no second warpgroup to fill the gaps.
  double skinny_step_time = 0.0794;
  double unit_byte_time = 5.45e-06;  // From L2 into one compute unit.
  double l2_byte_time = 1.6e-07;     // From L2 into all of them.
  double memory_byte_time = 3.24e-07;
  double paired_factor = 2.18;  // With two blocks on a compute unit.
  double filled_row_factor = 7.9;
  double split_line_byte_time = 1.15e-05;  // Of the bytes that a block asks for, if their rows straddle lines.
  double reread_share = 0.0965;
  double merged_share = 0.6;          // Of the bytes that neighbouring blocks both read, without a cluster.
  double small_input_factor = 0.142;  // What a byte of a far smaller input costs the L2, beside one of the other.
  double short_run_bytes = 8.1;       // Memory is slower by this over the bytes that a step takes from one row.
  double exposed_output_share = 0.338;
  double loads_in_a_round_trip = 2.54;
  double multiplies_in_a_round_trip = 0.678;
  double latency = 0.448;      // Of a round trip, beside those.
  double held_stages = 0.703;  // Unless it drains its wgmmas, a consumer keeps the stage before too.

  // A warpgroup's own work between its wgmmas, and its waits: for a partial sum of fp8, and for a tile of MXFP4.
  double instruction_time = 0.00146;
  double block_scale_instructions = 0.662;
  double run_instructions = 11.4;  // More, over the length of a run of columns that share a scale.
  double promotion_wait_time = 0.000737;
  double promoted_step_time = 0.01;
  double decode_time = 0.0615;
  double decode_wait_time = 0.0314;
  double decoded_step_time = 0.137;
  double undrained_step_time = 0.0815;   // In its place, with schedule=plain.
  double lone_decode_factor = 0.398;     // Of decoding's time, that one warpgroup takes beside its waits.
  double decode_crowding_share = 0.562;  // This and the next: of that work, what delays the tensor cores too.
  double crowding_share = 0.59;
  double team_sum_time = 4.7e-05;       // For each element, from each team.
  double decoded_byte_time = 2.88e-07;  // Less than memory's, since much of a decoded input stays in L2.

  // Loader warps: for a batch, and for each of its loads and cells.
  double loader_latency = 0.365;
  double loader_issue_time = 0.0096;
  double loader_cell_time = 0.134;
  double loader_byte_time = 2.2e-05;  // That the tensor cores lose, as they too read shared memory.

  // At the power limit, time is energy.
  double flop_energy = 7.7e-10;
  double shared_byte_energy = 1.34e-09;
  double l2_byte_energy = 3.85e-10;
  double own_work_energy = 0.000101;  // For each microsecond of it.

  // A long kernel stays at that limit, and the clock gains what an idle compute unit saves. Its time is then a
  // geometric mean of how long its compute units are busy and of all its energy, which has this weight.
  double lasting_energy_weight = 0.527;
  double lasting_flop_energy = 1.24e-09;
  double lasting_shared_byte_energy = 1.79e-08;
  double lasting_row_byte_energy = 1.83e-08;  // Of a wgmma's 64 rows, which each piece of a promoted tile reads again.
  double lasting_epilogue_factor = 1.18;
  double lasting_stall_share = 0.0665;         // For each stage fewer than four.
  double lasting_warpgroup_energy = 0.000125;  // For each step.
  double lasting_l2_byte_energy = 1.29e-08;
  double lasting_own_work_energy = 3.88e-05;
  double lasting_memory_byte_energy = 1.42e-07;

  double launch_time = 1.41;
  double skinny_launch_time = 1.1;
  double uneven_start_time = 0.384;  // If there is room for nearly all of the next kernel's blocks to start early.
  double narrow_tile_time = 0.0757;  // For a skinny tile of no rows of W, and less as they near 64.
  double warpgroup_time = 0.036;
  double cluster_block_time = 0.0368;
  double restart_time = 2.14;
  double helper_time = 0.891;

  double epilogue_time = 0.00934;
  double output_time = 4.4e-05;  // For each element, as are the next two.
  double skinny_output_time = 6.86e-05;
  double cluster_sum_time = 4.69e-05;
  double serial_sum_time = 2.05e-05;  // These two are for each part that one block takes after its first.
  double serial_part_time = 0.0719;
  double deferred_share = 0.926;
  double sent_share = 0.013;  // Where the copy engine stores a persistent skinny block's tiles.
  double pingpong_share = 0.0552;
};

}  // namespace kw::recipe

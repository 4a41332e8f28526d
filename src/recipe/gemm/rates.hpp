#pragma once

namespace kw::recipe {

/// The cost model's numbers. They are fitted together to the times of some thousands of kernels, so none is a fact
/// about the chip on its own. Times are in microseconds. scripts/fit_rates.py reads and rewrites this struct, whose
/// members must all be doubles above zero.
struct Rates {
  double column_time = 0.000243;  // For each column of a wgmma.
  double shared_read_factor = 1;
  double step_time = 0.0214;
  double lone_step_time = 0.0177;  // With no second warpgroup to fill the gaps.
  double skinny_step_time = 0.082;
  double unit_byte_time = 5.97e-06;  // From L2 into one compute unit.
  double l2_byte_time = 1.12e-07;    // From L2 into all of them.
  double memory_byte_time = 3.33e-07;
  double filled_row_factor = 6.48;
  double split_line_factor = 1.98;
  double reread_share = 0.115;
  double merged_share = 0.659;    // Of the bytes that neighbouring blocks both read, without a cluster.
  double l2_a_factor = 0.256;     // What a byte of A costs the L2, beside one of W.
  double short_run_bytes = 3.19;  // Memory is slower by this over the bytes that a step takes from one row.
  double exposed_output_share = 0.503;
  double loads_in_a_round_trip = 2.38;
  double multiplies_in_a_round_trip = 0.913;
  double latency = 0.367;    // Of a round trip, beside those.
  double held_stages = 1.1;  // Unless it drains its wgmmas, a consumer keeps the stage before too.

  // A warpgroup's own work between its wgmmas, and its waits: for a partial sum of fp8, and for a tile of MXFP4.
  double instruction_time = 0.000956;
  double block_scale_instructions = 0.821;
  double run_instructions = 19.1;  // More, over the length of a run of columns that share a scale.
  double promotion_wait_time = 0.024;
  double promoted_step_time = 0.0488;
  double decode_time = 0.0681;
  double decode_wait_time = 0.00865;
  double decoded_step_time = 0.114;
  double crowding_share = 0.174;        // Of that work, which delays the tensor cores too.
  double team_sum_time = 7.8e-05;       // For each element, from each team.
  double decoded_byte_time = 1.78e-07;  // Less than memory's, since much of a decoded input stays in L2.

  // At the power limit, time is energy.
  double flop_energy = 1.01e-09;
  double shared_byte_energy = 3.59e-09;
  double l2_byte_energy = 2.24e-09;
  double own_work_energy = 0.00168;  // For each microsecond of it.

  double launch_time = 1.71;
  double skinny_launch_time = 1.3;
  double crowded_launch_time = 0.0982;  // If it cannot start beside the kernel before it.
  double cluster_block_time = 0.0207;
  double restart_time = 0.686;
  double helper_time = 1.56;

  double epilogue_time = 0.0429;
  double output_time = 3.88e-05;  // For each element, as are the next two.
  double skinny_output_time = 7.8e-05;
  double cluster_sum_time = 4.77e-05;
  double deferred_share = 0.656;
  double pingpong_share = 0.135;
};

}  // namespace kw::recipe

// One small file of each format, for tests and fuzzers to damage.
#pragma once

#include <array>
#include <string_view>

namespace kw::import {

constexpr auto kSamples = std::to_array<std::string_view>({
    "title\nM,N,K,bias,dtype,outdtype\n16,64,\"32\",True,torch.float16,torch.float32\n1,2,3,False,bf16,bf16\n",
    "gemm m=16 n=64 k=32 a=e4m3 scale=row lda=48\nattention seq_q=4 seq_kv=9 head_dim=8 causal=1\n",
    "-t fp8_fp8 -transA false -g 2 -m 16 -n 64 -k 32 -scaledGemm -transO true\n"
    "-t f16 -g 2 -seq_len_q 1 -seq_len_k 9 -head_dim_qk 8 -head_dim_v 8 -causal true -prefix_offset 3,4\n",
    "hipblaslt-bench -m 64 -n 16 -k 32 --lda 40 --stride_a 4096 --batch_count 2 --transA T --a_type f8_r \\\n"
    " --b_type f8_r --scaleA 2 --scaleB s --bias_vector --beta 0.5 --activation_type gelu\n",
    "- { function: matmul, M: 64, N: 16, K: 32, transA: T, : , compute_type: c_f32_r, call_count: 7 }\n",
    "[0]:transA,transB,batch_count,m,n,k,lda,d_type,us\n    T,N,1,64,16,32,40,bf16_r,3.5\n",
    "Validator,PT_VERSION,2.9\nGemmStridedBatchedTunableOp_Half_NT,nt_64_16_32_B_3_ld_64_16_64,Default,0.1\n"
    "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_BFloat16_TN,tn_64_16_32_ld_32_32_64_rw_1_bias_Half\n",
    "[2026-01-01 00:00:00][cublasLt][7][Trace][cublasLtTSTMatmul] A=0X7F00 Adesc=[type=R_16BF rows=32 cols=64 ld=32] "
    "B=0X7F04 Bdesc=[type=R_16BF rows=32 cols=16 ld=32 order=ORDER_COL] C=0X0 Cdesc=[type=R_16BF rows=64 cols=16 "
    "ld=64] "
    "D=0X7F20 Ddesc=[type=R_16BF rows=64 cols=16 ld=64] computeDesc=[computeType=COMPUTE_32F transa=OP_T "
    "epilogue=EPILOGUE_BIAS] algo=[algoId=6] beta=0 stream=0X0\n",
    R"({"model_type": "mixtral", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99,
 "num_key_value_heads": 2, "intermediate_size": 96, "num_local_experts": 4,
 "sliding_window": 9, "layer_types": ["sliding_attention"],
 "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}})",
    "GlobalParameters: {DataInitTypeBeta: 0}\nBenchmarkProblems:\n"
    "- - {DataType: B, HighPrecisionAccumulate: true, TransposeA: 1, TransposeB: 0, Batched: True}\n"
    "  - ForkParameters: [MatrixInstruction: [[16, 16, 32, 1, 1, 2, 2, 2, 2]], DepthU: [32, 64]]\n"
    "    BenchmarkFinalParameters: [ProblemSizes: [Exact: [8, 16, 1, 64], Range: [[8, 24], 0, [1], [64]]]]\n",
    "[aiter] shape is M:16, N:64, K:32, q_dtype_w:torch.int8, not found tuned config in /a8w8_tuned_gemm.csv, will "
    "use\n",
    "rocblas-bench -f gemm_strided_batched -r f16_r --transposeA T -m 64 -n 16 -k 32 --ldc 80 --batch_count 2\n"
    "- { rocblas_function: \"rocblas_sgemm\", transA: 'T', transB: 'N', M: 64, N: 16, K: 32, call_count: 3 }\n",
    "token,model_dim,inter_dim,expert,topk,act_type,q_dtype_w,q_type,use_g1u1,us1\n"
    "16,256,128,8,2,ActivationType.Silu,torch.int8,QuantType.per_Token,1,3.5\n",
    "hipblaslt-bench --grouped_gemm -m 64 -n 5 -k 32 --ldb 40 -m 64 -n 30 -k 32 --ldb 40 --transA T\n",
});

}  // namespace kw::import

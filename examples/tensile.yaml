# A benchmark file in Tensile's form: two sizes, and four configs for each.
GlobalParameters: {Architecture: gfx950, DataInitTypeAlpha: 1, DataInitTypeBeta: 0}
BenchmarkProblems:
  - - {OperationType: GEMM, DataType: B, HighPrecisionAccumulate: true, TransposeA: true, TransposeB: false, Batched: true}
    - ForkParameters:
        - MatrixInstruction:
            - [16, 16, 32, 1, 1, 4, 4, 2, 2]
            - [16, 16, 32, 1, 1, 4, 1, 4, 1]
        - DepthU: [64]
        - GlobalSplitU: [1, 4]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [4096, 16, 1, 4096]
            - Exact: [4096, 512, 1, 4096]

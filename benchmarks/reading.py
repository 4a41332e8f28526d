"""Times `kernwright problems` on logs of a million lines, and gives its peak memory."""

import os
import random
import subprocess
import tempfile
import time

from program import PROGRAM

LINES = 1_000_000
DISTINCT = 5_000

FORMS = {
    "hipBLASLt": "hipblaslt-bench --api_method c -m 4096 -n {m} -k 4096 --lda 4096 --ldb 4096 --ldc 4096 --ldd 4096 "
    "--stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0 --alpha 1.000000 --beta 0.000000 --transA T --transB N "
    "--batch_count 1 --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r --compute_type f32_r",
    "cuBLASLt": "[2026-01-01 00:00:00][cublasLt][7][Trace][cublasLtTSTMatmul] A=0X{address:X} Adesc=[type=R_16BF "
    "rows=4096 cols=4096 ld=4096] B=0X{address:X} Bdesc=[type=R_16BF rows=4096 cols={m} ld=4096] C=0X{address:X} "
    "Cdesc=[type=R_16BF rows=4096 cols={m} ld=4096] D=0X{address:X} Ddesc=[type=R_16BF rows=4096 cols={m} ld=4096] "
    "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T] algo=[algoId=66] workSpace=0X0 beta=0",
    "TunableOp": "GemmTunableOp_BFloat16_TN,tn_4096_{m}_4096_ld_4096_4096_4096",
    "CSV": "{m},4096,4096",
}


def main() -> None:
    draw = random.Random(1)
    for name, form in FORMS.items():
        with tempfile.NamedTemporaryFile("w") as log:
            log.write("M,N,K\n" if name == "CSV" else "")
            for _ in range(LINES):
                log.write(form.format(m=draw.randint(1, DISTINCT), address=draw.getrandbits(39) << 8) + "\n")
            log.flush()
            start = time.perf_counter()
            child = subprocess.Popen([PROGRAM, "problems", log.name], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            if status != 0:
                raise SystemExit(f"reading the {name} file failed")
            print(f"{name}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()

"""aiter's flags, and results with its columns."""

import csv

import pytest
from program import NO_GPU, read_table, refusal, rows, run, table_row, write_table

QUICK = NO_GPU | {"KERNWRIGHT_NVRTC": "none"}
STAGED = "family=staged tile=64x64x32 waves=2x2"
RESULT = "kernelId,splitK,us,kernelName,tflops,bw,errRatio"


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("family", "shapes", "columns"),
    [
        (
            "bf16",
            "M,N,K,bias,dtype,outdtype\n16,256,512,True,torch.float16,torch.float32",
            "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,libtype,solidx,splitK,us,kernelName,err_ratio,tflops,bw",
        ),
        ("a8w8", "B,M,N,K\n2,16,256,512", f"B,M,N,K,q_dtype_w,{RESULT}"),
        ("a8w8_bpreshuffle", "M,N,K,q_dtype_w\n16,256,512,torch.float8_e4m3fn", f"M,N,K,q_dtype_w,libtype,{RESULT}"),
        ("a8w8_blockscale", "M,N,K\n16,256,512", f"M,N,K,libtype,{RESULT}"),
        ("a8w8_blockscale_bpreshuffle", "M,N,K\n16,256,512", f"M,N,K,libtype,{RESULT}"),
        ("a4w4_blockscale", "M,N,K\n16,256,512", f"M,N,K,{RESULT}"),
    ],
)
def test_aiters_command_line_gives_aiters_columns(tmp_path, family, shapes, columns):
    untuned, tuned, profile = (tmp_path / f"{family}_{kind}.csv" for kind in ("untuned", "tuned", "profile"))
    untuned.write_text(shapes)
    flags = ("--mp", 8, "--splitK", "--errRatio", 0.05, "--all", "--timeout", 1800)
    done = run("tune", "-i", untuned, "-o", tuned, "-o2", profile, *flags, env=QUICK)
    assert "--errRatio changes nothing" in done.stderr
    assert tuned.read_text().splitlines()[0] == f"gfx,cu_num,{columns},evidence,config"
    assert rows("problems", tuned) == rows("problems", untuned)

    [stored], [exported], [tried] = read_table(f"{tuned}.jsonl"), read_csv(tuned), read_csv(profile)
    assert (exported["kernelName"], exported["evidence"]) == (stored["name"], "estimated")
    assert exported.get("errRatio", exported.get("err_ratio")) == "Null"
    flops = 2 * int(exported.get("B", 1)) * 16 * 256 * 512
    assert float(exported["tflops"]) == pytest.approx(flops / stored["us"] / 1e6, abs=0.006)
    assert (tried["config"], tried["problem"]) == (stored["config"], stored["problem"])


def test_a_tuned_file_of_aiters_own_is_never_overwritten(tmp_path):
    theirs = tmp_path / "tuned.csv"
    theirs.write_text(f"gfx,cu_num,M,N,K,{RESULT}\ngfx942,304,1,64,64,3,0,1.5,theirs,1,1,0.0\n")
    before = theirs.read_bytes()
    assert "would be overwritten" in refusal("tune", "-i", theirs, "-o", theirs, "--all")
    assert "would be overwritten" in refusal("export", write_table(tmp_path / "t"), "-o", theirs)
    assert theirs.read_bytes() == before


def test_one_family_is_exported_at_a_time_and_the_rest_is_named(tmp_path):
    problems = ["gemm m=1 n=64 k=64", "gemm m=2 n=64 k=64 a=i8 scale=row", "gemm m=3 n=64 k=64 lda=72"]
    table = write_table(tmp_path / "t", *(table_row(problem, STAGED, evidence="run") for problem in problems))
    assert "bf16 and a8w8" in refusal("export", table, "-o", tmp_path / "out.csv")
    done = run("export", table, "-o", tmp_path / "out.csv", "--family", "a8w8")
    assert [(row["M"], row["errRatio"]) for row in read_csv(tmp_path / "out.csv")] == [("2", "0.0")]
    assert done.stderr.count("leaves out") == 2


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", 'a,"b"\nc'])
def test_a_users_text_stays_text(tmp_path, text):
    table = write_table(tmp_path / "t", table_row("gemm m=1 n=64 k=64", STAGED, name=text, target=text))
    run("export", table, "-o", tmp_path / "out.csv")
    [row] = read_csv(tmp_path / "out.csv")
    assert row["gfx"] == row["kernelName"] == (text if text[0] == "a" else f"'{text}")

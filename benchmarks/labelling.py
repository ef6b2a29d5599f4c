"""The time that a label takes in the viewer, early and late in a sample of 1,000.

python benchmarks/labelling.py [STORE]     by default a temporary folder; S3 takes its settings from the environment
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

LABELS, AROUND = 1000, 19
COMMAND = [sys.executable, "-m", "sevenlink"]


def label_times(url: str) -> list[float]:
    """Return how long each label took, from sending it until the next output has arrived."""
    times = []
    with httpx.Client(
        base_url=url, headers={"Origin": url}, follow_redirects=True, trust_env=False, timeout=120
    ) as http:
        http.post("/name", data={"by": "benchmark"})
        page = http.post("/runs/latest/labels/ok", data={"do": "draw", "size": LABELS + AROUND})
        for _ in range(LABELS + AROUND // 2):
            started = time.perf_counter()
            page = http.post(page.url, data={"label": "pass"}).raise_for_status()
            times.append(time.perf_counter() - started)
    return times


def main(folder: Path, store: str) -> None:
    table = folder / "scores.csv"
    table.write_text("id,input,output,ok\n" + "".join(f"c{i},q{i},a{i},{i % 2}\n" for i in range(2 * LABELS)))
    subprocess.run([*COMMAND, "import", table, "--judged", "ok", "--store", store], check=True, capture_output=True)
    with subprocess.Popen(
        [*COMMAND, "view", "--store", store, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as viewer:
        try:
            assert viewer.stdout
            times = label_times(viewer.stdout.readline().strip().rstrip("/"))
        finally:
            viewer.terminate()
    early, late = median(times[:AROUND]), median(times[-AROUND:])
    print(f"Medians of {AROUND}: {early * 1000:.1f} ms at the tenth label, {late * 1000:.1f} ms at the 1,000th.")
    print(f"The ratio is {late / early:.2f}. The mean of all is {sum(times) / len(times) * 1000:.1f} ms.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1] if sys.argv[1:] else f"{scratch}/store")

"""Measure claspy's CLaP on the motion captures, as a baseline for docs/segmentation.md.

claspy needs Python 3.12 or earlier, so run this in a separate environment:
`pip install claspy pyarrow; python clap.py DIRECTORY`. DIRECTORY holds `mocap/`.
"""

import sys
import time
from pathlib import Path

import pandas as pd
from claspy.state_detection import AgglomerativeCLaPDetection
from sklearn.metrics import adjusted_rand_score


def score_capture(path):
    """Return CLaP's adjusted Rand index on the table at `path`, and its running time in seconds."""
    capture = pd.read_parquet(path)
    signals = capture.filter(regex="^sense_").to_numpy(float)
    start = time.perf_counter()
    predicted = AgglomerativeCLaPDetection(n_jobs=1).fit_predict(signals)
    seconds = time.perf_counter() - start
    return adjusted_rand_score(capture["label"], predicted), seconds


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1], "mocap").glob("*.parquet"))
    # The first call compiles claspy, so it is not timed.
    score_capture(paths[0])
    scores = pd.DataFrame(map(score_capture, paths), columns=["ari", "seconds"])
    print(f"mean ARI {scores['ari'].mean():.3f}, in {scores['seconds'].sum():.1f} s")

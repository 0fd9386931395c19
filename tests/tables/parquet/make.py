"""Write the Parquet files that only pandas and pyarrow produce. It needs pyarrow."""

from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parent
BASE = {"shop": ["a", "a", "b"], "sales": [2.0, 3.0, 5.0]}

periods = {
    name: pd.PeriodIndex(["2015-05-20", None, "1969-12-31"], freq=name)
    for name in ("D", "W", "W-WED", "M", "Q", "Q-MAR", "Y", "Y-JUN", "h", "min")
}
pd.DataFrame(BASE | periods).to_parquet(FOLDER / "periods.parquet")
odd = {
    "x": pd.period_range("2015-05-20", periods=3, freq="B"),
    "bins": pd.cut([1, 2, 9], 2).tolist(),
}
pd.DataFrame(BASE | odd).to_parquet(FOLDER / "business_days.parquet")
times = pd.to_datetime(["2020-01-01T05:30+05:30"] * 2 + ["2020-01-02T17:30+05:30"])
pd.DataFrame(BASE | {"x": times}).to_parquet(FOLDER / "offset.parquet")
ends = pa.array([datetime(2020, 1, 1), datetime(9999, 12, 31), datetime(1, 1, 1)])
pq.write_table(
    pa.table(BASE | {"x": ends}),
    FOLDER / "int96.parquet",
    use_deprecated_int96_timestamps=True,
    store_schema=False,
)

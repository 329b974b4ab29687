import numpy as np
import pandas as pd
import pytest

import tenfold as ten


@pytest.mark.parametrize(
    "line",
    [
        "r = table[mask]",
        "r = table.loc[mask, 1]",
        "r = table.iloc[mask]",
        "r = table.iloc[:, mask]",
        "r = table[0][mask]",
        "r = table[0].iloc[mask]",
        "r = table.index[mask].to_series()",
        "r = table; r.loc[mask, 1] = 0",
        "r = table; r.iloc[mask] = 0",
        "r = table[0]; r[mask] = 0",
        "r = table[0].iloc[mask * 1]",
        "r = pd.Series(mask)",
    ],
)
@pytest.mark.filterwarnings("ignore:Treating an array-like")
def test_a_bool_tensor_is_a_mask(line):
    def result(xp):
        names = {"pd": pd, "table": pd.DataFrame(np.arange(9).reshape(3, 3)), "mask": xp.arange(3) != 1}
        exec(line, names)
        return names["r"]

    assert result(ten).equals(result(np))

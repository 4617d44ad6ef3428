"""Write the benchmark tables again: with prices as DOUBLE, as DECIMAL, and with the rows out of order."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

PRICES = {"ticks": "price", "clicks": "amount"}


def retyped(table: pa.Table, column: str, *types: pa.DataType) -> pa.Table:
    values = table[column]
    for to in types:
        values = values.cast(to)
    return table.set_column(table.schema.get_field_index(column), column, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder written by generate.py")
    parser.add_argument("out", type=Path, help="folder to write a folder for each variant into")
    args = parser.parse_args()
    for name, price in PRICES.items():
        table = pyarrow.parquet.read_table(args.data / f"{name}.parquet")
        variants = {
            "double": retyped(table, price, pa.float64()),
            "decimal": retyped(table, price, pa.decimal128(21, 2), pa.decimal128(12, 2)),
            "shuffled": table.take(np.random.default_rng(1).permutation(table.num_rows)),
        }
        for variant, rows in variants.items():
            (args.out / variant).mkdir(parents=True, exist_ok=True)
            pyarrow.parquet.write_table(rows, args.out / variant / f"{name}.parquet", row_group_size=131_072)


if __name__ == "__main__":
    main()

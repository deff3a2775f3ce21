"""Finds the datasheet for a row: built in, amended by a hardware table and by the row itself."""

from pathlib import Path
from typing import Any

import msgspec

from knobsweep.base.catalog import built_in_datasheets, part_key
from knobsweep.base.datasheet import Datasheet
from knobsweep.base.errors import UserError, suggest
from knobsweep.base.nested import merge
from knobsweep.base.typed import convert
from knobsweep.workloads.predict.layouts import BYTES
from knobsweep.workloads.predict.tables.reader import Row, read_table

HARDWARE_TABLE = "hardware.csv"

# Columns, and the datasheet keys that they set.
_DEVICE_COLUMNS = {
    "memory_gb": ("memory_gb",),
    "memory_gbytes_s": ("memory_bandwidth_gbytes_s",),
    "sms": ("sms",),
    "link_gbytes_s": ("intra_node", "bandwidth_gbytes_s"),
    **{f"{precision}_tflops": ("peak_tflops", precision) for precision in BYTES},
}
_CLUSTER_COLUMNS = {
    "gpus_per_node": ("gpus_per_node",),
    "ranks_per_node": ("gpus_per_node",),
    "intra_gbytes_s": ("intra_node", "bandwidth_gbytes_s"),
    "inter_gbytes_s_per_gpu": ("inter_node", "bandwidth_gbytes_s"),
}


def load_datasheets(hardware_table: Path | None) -> dict[str, Datasheet]:
    """By `part_key`. A part that is built in keeps the figures that the table does not give."""
    sheets = built_in_datasheets()
    if hardware_table is None:
        return sheets
    _, rows = read_table(hardware_table, ["gpu", *_DEVICE_COLUMNS])
    for row in rows:
        try:
            name = _gpu_name(row)
            known = sheets.get(part_key(name), Datasheet(name=name))
            # A built-in part has several names: its own, and those of its hardware files.
            aliases = [key for key, sheet in sheets.items() if sheet.name == known.name]
            amended = _amended(known, row, _DEVICE_COLUMNS)
            sheets |= dict.fromkeys([part_key(name), *aliases], amended)
        except UserError as error:
            raise UserError(f"{hardware_table}, line {row.line}: {error}") from None
    return sheets


def datasheet_for(row: Row, sheets: dict[str, Datasheet]) -> Datasheet:
    name = _gpu_name(row)
    if part_key(name) not in sheets:
        names = {sheet.name for sheet in sheets.values() if sheet.name}
        raise UserError(
            f"Column gpu: no figures are known for '{name}'. {suggest(name, names)} For another "
            f"part, add a row to a {HARDWARE_TABLE} beside the table."
        )
    return _amended(sheets[part_key(name)], row, _CLUSTER_COLUMNS)


def _gpu_name(row: Row) -> str:
    name = row.text("gpu")
    if name is None:
        raise UserError("Column gpu is empty. Name a part, such as A100-SXM-80GB.")
    return name


def _amended(sheet: Datasheet, row: Row, columns: dict[str, tuple[str, ...]]) -> Datasheet:
    values = msgspec.to_builtins(sheet)
    for column, keys in columns.items():
        change: Any = row.number(column)
        if change:
            for key in reversed(keys):
                change = {key: change}
            values = merge(values, change)
    return convert(values, Datasheet, "")

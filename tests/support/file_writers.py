"""Writers that save a DataFrame in every input format, without using dmrun."""

import datetime
from functools import partial

import pandas as pd
import xlwt


def write_arff(frame, path):
    """Write `frame` to `path` as dense ARFF, with numeric, date and nominal attributes."""
    lines = ["@relation table"]
    for name, column in frame.items():
        if column.dtype.kind == "M":
            attribute_type = "date 'yy-MM-dd HH:mm'"
            frame = frame.assign(**{name: column.dt.strftime("%y-%m-%d %H:%M")})
        elif column.dtype.kind in "fi":
            attribute_type = "numeric"
        else:
            attribute_type = "{" + ",".join(map(_quote_arff_value, column.dropna().unique())) + "}"
        lines.append(f"@attribute '{name}' {attribute_type}")
    lines.append("@data")
    lines += [",".join(map(_quote_arff_value, row)) for row in frame.itertuples(index=False)]
    path.write_text("\n".join(lines), encoding="utf-8")


def write_xls(frame, path):
    """Write `frame` to `path` as an Excel 97 workbook."""
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for row_index, row in enumerate([frame.columns, *frame.astype(object).values]):
        for column_index, cell in enumerate(row):
            if not pd.isna(cell):
                style = date_style if isinstance(cell, datetime.date) else xlwt.Style.default_style
                sheet.write(row_index, column_index, cell, style)
    workbook.save(path)


def write_feather(frame, path):
    """Write `frame` to `path` as Feather, without its index."""
    frame.reset_index(drop=True).to_feather(path)


WRITER_BY_FORMAT = {
    "csv": partial(pd.DataFrame.to_csv, index=False),
    "tsv": partial(pd.DataFrame.to_csv, index=False, sep="\t", na_rep="NA"),
    "semicolons": partial(pd.DataFrame.to_csv, index=False, sep=";", decimal=","),
    "parquet": pd.DataFrame.to_parquet,
    "feather": write_feather,
    "jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True, date_format="iso"),
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
    "xls": write_xls,
    "arff": write_arff,
}


def write_table(frame, directory, stem, file_format):
    """Write `frame` to ``directory / "stem.file_format"``, and return that path."""
    path = directory / f"{stem}.{file_format}"
    WRITER_BY_FORMAT[file_format](frame, path)
    return path


def _quote_arff_value(value):
    if pd.isna(value):
        return "?"
    return "'" + str(value).replace("'", "\\'") + "'"

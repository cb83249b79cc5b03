import gzip
import io
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gearshift.errors import InputError
from gearshift.tables import column_name, open_table, write_table

CLEAN = "model,cost,solved\nsmall,0.125,true\nlarge,1234.5,false\n"


def read(text, kind, column="value", **options):
    Path("t.csv").write_text(text, newline="")
    with open_table("t.csv", **options) as table:
        return [getattr(row, kind)(column) for row in table]


def column(kind, *values, separator=","):
    return read(f"id{separator}value\n" + "".join(f'row{separator}"{value}"\n' for value in values), kind)


@pytest.mark.parametrize("required", [[], ["model", "cost"]])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        "sep=^\n" + CLEAN.replace(",", "^"),
        "Model;Cost ($);SOLVED \nsmall;0,125;Yes\nlarge;1.234,50;No\n",
        'model,cost,solved\nsmall,$0.125,1\n\n  \n,,\nlarge,"$1,234.50",0\n',
        "March results,,\n# Exported: today\n\n" + CLEAN,
        CLEAN + "Total,1234.625,\n\nPrices as of March\nSource: billing, March\n",
        CLEAN.replace("solved\n", "solved\n,USD,-\n"),
        CLEAN.replace("large", "Subtotal,,\nmodel,cost,solved\nlarge"),
        f"```csv\n{CLEAN}```\n",
        "| model | cost | solved |\n|---|--:|---|\n| small | 0.125 | true |\n| large | 1234.5 | false |\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(text, required):
    Path("t.csv.gz").write_bytes(gzip.compress(text.encode()))
    with open_table("t.csv.gz", required) as table:
        rows = [(row.text("model"), row.number("cost"), row.boolean("solved"), row.date("absent")) for row in table]
    assert rows == [("small", 0.125, True, None), ("large", 1234.5, False, None)]


def test_columns_go_by_plain_names_and_aliases():
    assert [*map(column_name, ["Input Tokens ", "inputTokens", "INPUT-TOKENS"])] == ["input_tokens"] * 3
    assert column_name("Cost (cents)") == "cost_cents"
    options = {"required": ["cost"], "aliases": {"cost": ["Price"]}}
    assert read("id,price\na,2\n", "number", "cost", **options) == [2]
    assert read("price,cost\n2,3\n", "number", "cost", **options) == [3]


def test_a_row_named_like_a_total_is_data_when_rows_follow():
    assert read("id,value\nsum,1\nb,2\n", "number") == [1, 2]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "7", "1.000,5"], [1234, 7, 1000.5]),
        (["1.234"], [1.234]),
        (["1\u00a0234,5", "1,234E-2"], [1234.5, 0.01234]),
        (["45%", "１２", "−3", "($2.50)", "3 USD", ".5", "1'000"], [0.45, 12, -3, -2.5, 3, 0.5, 1000]),
        (["0.5", "", "N/A", "nan"], [0.5, None, None, None]),
    ],
)
def test_numbers(values, expected):
    assert column("number", *values) == expected


def test_a_long_table_keeps_its_rows_and_line_numbers():
    Path("t.csv").write_text("id,value\n" + "".join(f'"é\n{n}",{n}\n' for n in range(20_000)))
    with open_table("t.csv") as table:
        assert [(row.line, row.number("value")) for row in table] == [(2 + 2 * n, n) for n in range(20_000)]


def test_percent_in_a_heading_and_whole_numbers():
    assert read("id,Value (%)\na,45\nb,50%\n", "number") == [0.45, 0.5]
    assert column("integer", "1,234", "1,000", "12.0", "1.234", "") == [1234, 1000, 12, 1234, None]


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T21:30:00Z",
        "2026-03-15 03:00:00+0530",
        "2026-03-14 21:30:00 UTC",
        "2026/03/14 21:30",
        "3/14/26 9:30 PM",
        "14.03.2026 21:30",
        "14-Mar-2026 21:30",
        "March 14th, 2026 at 4:30 pm -05:00",
        "Sat, 14 Mar 2026 21:30:00 GMT",
        "1773523800",
        "1773523800000",
    ],
)
def test_dates(text):
    assert column("date", text) == [datetime(2026, 3, 14, 21, 30, tzinfo=UTC)]


def test_a_later_row_settles_the_order_of_day_and_month():
    assert column("date", *["01/02/2026"] * 200, "13/02/2026")[0].month == 2
    assert column("date", "01/02/2026", "02/13/2026")[0].month == 1


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("number", ["1,234"], "line 2: value '1,234' may mean 1.234 or 1234"),
        ("number", ["1.5", "2,5"], "line 3: value '2,5' has the decimal mark ','"),
        ("number", ["$1", "€1"], "line 3: value '€1' has the currency"),
        ("number", ["0.5", "inf"], "line 3: value 'inf' is not a number"),
        ("number", ["#DIV/0!"], "is not a number"),
        ("number", ["1.2.3"], "is not a number"),
        ("integer", ["1.5"], "is not a whole number"),
        ("boolean", ["maybe"], "line 2: value 'maybe' is neither true nor false"),
        ("date", ["01/02/2026"], "line 2: value '01/02/2026' may have the day or the month first"),
        ("date", ["13/02/2026", "02/13/2026"], "line 3"),
        ("date", ["2026-02-30"], "is not a date"),
        ("date", ["2026-02-03 10:00 CST"], "is not a date"),
    ],
)
def test_an_unclear_cell_is_refused_by_line_and_value(kind, values, message):
    with pytest.raises(InputError, match=r"^t\.csv, line") as caught:
        column(kind, *values)
    assert message in str(caught.value)


def test_a_point_before_three_digits_is_unclear_among_semicolons():
    with pytest.raises(InputError, match="may mean"):
        column("number", "1.234", separator=";")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,price\na,1\n", "no column named value: line 1 has id, price"),
        ("id,value,Value\na,1,2\n", "two columns are named value"),
        ('id,value\n"a\nb",1\nc,1,5\n', "line 4: 3 cells under 2 headings"),
        ('id,value\na,1\n"b,2\nc,3\n', "line 3: not valid CSV"),
    ],
)
def test_a_broken_table_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text, "number", required=["id", "value"])


def test_written_text_is_never_a_formula():
    file = io.StringIO()
    write_table(file, ["=a", "b"], [["=1+1", -2], [" @x", None], ["a;=1", 0.5]])
    assert file.getvalue() == '"\'=a","b"\n"\'=1+1",-2\n"\' @x",""\n"a;=1",0.5\n'


@given(st.text('=+-@a1,;"\n', min_size=1).filter(lambda text: text == text.strip()), st.floats(-1e20, 1e20))
def test_what_is_written_reads_back(text, number):
    file = io.StringIO()
    write_table(file, ["id", "value", "number"], [["a", text, number]])
    assert read(file.getvalue(), "text", required=["id", "value"]) == [text]
    assert read(file.getvalue(), "number", "number", required=["number"]) == [number]

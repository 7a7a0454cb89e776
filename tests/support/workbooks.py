"""Reading back the XLSX files that we write."""

from datetime import datetime, timedelta
from xml.etree import ElementTree
from zipfile import ZipFile


def sheet(file, name):
    """Its rows as dicts by heading, less empty cells. A cell is a str, a float, or by its format a datetime."""
    with ZipFile(file) as book:
        names = [
            one.get("name") for one in ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        ]
        styles = ElementTree.fromstring(book.read("xl/styles.xml"))
        rows = ElementTree.fromstring(book.read(f"xl/worksheets/sheet{names.index(name) + 1}.xml"))
    codes = {one.get("numFmtId"): one.get("formatCode") for one in styles.iterfind(".//{*}numFmt")}
    formats = [codes.get(one.get("numFmtId"), "") for one in styles.iterfind("{*}cellXfs/{*}xf")]

    def value(cell):
        if (number := cell.findtext("{*}v")) is None:
            return cell.findtext(".//{*}t")
        if "yyyy" in formats[int(cell.get("s", 0))]:
            return datetime.fromisoformat("1899-12-30") + timedelta(seconds=round(float(number) * 86_400))
        return float(number)

    headings, *lines = (
        {cell.get("r").rstrip("0123456789"): value(cell) for cell in row if len(cell)}
        for row in rows.iterfind(".//{*}row")
    )
    return [{headings[column]: cell for column, cell in line.items()} for line in lines if line]

"""Read a plant's spreadsheets and CSV files into a schedule of feeds and a list of readings.

The data passes through four steps:

1. A `Sheet` (`sheets`) has the raw cells below one header. `cells` parses the files, and `headers` finds the headers.
2. A `Table` (`tables`) has numbers by time. `stamps`, `dates` and `misdated` read the times, and `numbers` the values.
3. `merging` joins and compares the tables that share columns.
4. A `Log` (`log`) has the readings and the feed schedule, by way of `periods`, `counters`, `blanks` and `feeding`.

Every step reports to one `Remarks` (`remarks`). The rules are heuristics of our own, which `docs/logs.md` states for
users. Throughout, an instant is a time in whole microseconds, and a row's label is its table's name and row number.
"""

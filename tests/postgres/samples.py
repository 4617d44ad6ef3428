"""The values that random expressions are made of."""

TIMESTAMP = "timestamp without time zone"
TIMESTAMPTZ = "timestamp with time zone"
TIME = "time without time zone"
DOUBLE = "double precision"

WORDS = ["", " ", "a", "abc", "ABC", "a b", " pad ", "a,b,,c", "héllo", "Ünï", "x_y%", "a\\b", "it's", "12", "-3.50",
         "1e3", "true", "2026-03-08", "{1,2}", "line\nbreak", "NULL", "aaa", "b", "日本語", '"q"', "10:30"]
TIMES = ["2026-01-01 00:00:00", "2026-01-31 09:30:15.5", "2024-02-29 23:59:59.999999", "2026-03-08 02:30:00",
         "2026-03-08 07:00:00", "2026-11-01 01:30:00", "2026-11-01 05:30:00", "1970-01-01 00:00:00",
         "1969-12-31 23:59:59.25", "1999-12-31 12:00:00", "2027-01-03 18:45:01.000123", "1901-07-04 06:07:08",
         "2100-06-15 12:00:00"]
DOCUMENTS = ["null", "true", "1", "1.50", "-7", '"a"', '""', "[]", "{}", "[1, 2, 3]", '["a", "b"]', '{"a": 1}',
             '{"a": {"b": [1, null, "x"]}, "abc": null}', '[[1], {"a": "é"}, 2.0]', '{"b": 2, "a": "abc"}']

# By the type that a function takes: the declared types of its columns, and their values.
COLUMNS = {
    "boolean": (["boolean"], ["t", "f"]),
    "smallint": (["smallint"], [0, 1, -1, 2, 3, 7, -12, 100, 32767, -32768]),
    "integer": (["integer"], [0, 1, -1, 2, 3, 4, 5, -2, 10, 31, 65, 233, 1000, -46341, 2147483647, -2147483648]),
    "bigint": (["bigint"], [0, 1, -1, 2, 6, 20, -35, 1000003, 4294967296, 9007199254740993, 2**63 - 1, -(2**63)]),
    "numeric": (["numeric(12,2)", "numeric(20,8)", "numeric"],
                ["0", "1", "-1", "0.5", "2.5", "-2.5", "19.99", "0.01", "1.005", "3", "100", "25741.03", "-0.125",
                 "0.00000001", "9999999999.99", "1.2", "6.25"]),
    "real": (["real"], [0, 1, -1, 0.1, 2.5, -3.5, 16777216, 1e-30, 3e38, "NaN", "Infinity", 100.25]),
    DOUBLE: ([DOUBLE], [0, "-0", 1, -1, 0.1, 0.5, 2.5, -3.5, 2, 10, 19.99, 1e15, 1e-7, 1e300, 1e-300, 123456.789,
                        "NaN", "Infinity", "-Infinity", 1767225600.25]),
    "text": (["text", "varchar(12)"], WORDS),
    "character": (["char(5)"], ["", "a", "abc", "a b", "ABC", "é", "12", " a"]),
    "bytea": (["bytea"], ["", "abc", "\\x00ff10", "\\x61", "\\xc3a9", "a\\\\b"]),
    "date": (["date"], ["2026-01-01", "2026-01-31", "2024-02-29", "2026-03-08", "1970-01-01", "1969-07-20",
                        "2027-01-03", "2000-12-31", "9999-12-31"]),
    TIME: (["time"], ["00:00", "09:30", "12:00:00.5", "23:59:59.999999", "01:02:03"]),
    TIMESTAMP: (["timestamp", "timestamp(3)"], TIMES),
    TIMESTAMPTZ: (["timestamptz"], [time + "+00" for time in TIMES]),
    "interval": (["interval"], ["0", "1 day", "24 hours", "25 hours", "1 month", "30 days", "-90 minutes", "1.5 seconds",
                                "1 year 2 months 3 days 04:05:06.7", "-1 day 2 hours", "15 minutes", "400 days"]),
    "json": (["json"], DOCUMENTS),
    "jsonb": (["jsonb"], DOCUMENTS),
    "integer[]": (["integer[]"], ["{}", "{1}", "{1,2,1}", "{3,NULL,-1}", "{2,1}", "{NULL}"]),
    "text[]": (["text[]"], ["{}", "{a}", "{a,b}", '{abc,NULL,"a b"}', "{a,b,0}", "{0}", '{""}']),
    "numeric[]": (["numeric(12,2)[]"], ["{}", "{0.5}", "{1,19.99,NULL}"]),
    f"{DOUBLE}[]": ([f"{DOUBLE}[]"], ["{}", "{0.5,0.25}", "{0,1,NULL}"]),
    "interval[]": (["interval[]"], ['{"1 day"}', '{"24 hours",NULL}', "{}"]),
}

ZONES = ["UTC", "America/New_York", "Europe/Paris", "Asia/Kolkata", "Australia/Lord_Howe"]
UNITS = ["microseconds", "milliseconds", "second", "minute", "hour", "day", "week", "month", "quarter", "year", "decade",
         "century", "millennium"]
FIELDS = [*UNITS, "epoch", "dow", "isodow", "doy", "isoyear", "timezone", "timezone_hour"]
REGEXES = ["a", "^a", "b$", "[a-c]+", "(a)(b)?", "\\d+", "\\s", ".", "a*", "(\\w),", "[^a]", "é", "x{2,}", "", "\\."]
LIKES = ["%", "a%", "%b%", "_", "a_c", "ABC", "x\\_y\\%", "", "%é%", "a    "]
FLAGS = ["", "i", "g", "gi", "n"]
TIME_FORMATS = ["YYYY-MM-DD", "HH24:MI:SS.US", "Dy, DD Mon YY", "FMMonth FMDDth", "HH12:MI AM", "IYYY-IW-ID", "DDD Q",
                'YYYY"y"', "Day", "MS SSSS"]
NUMBER_FORMATS = ["999", "9990.00", "FM999,999.99", "S0000", "999D9MI", "9.99EEEE", "999PR", "FM0.000"]
PATHS = ["{a}", "{a,b}", "{a,b,0}", "{0}", "{-1}", "{z}", "{1,a}"]
SMALL = [-2, -1, 0, 1, 1, 2, 2, 3, 5, 8]


def at(functions, *positions):
    return [(function, position) for function in functions.split() for position in positions]


# By function and position: the arguments that mean something there, for parameters of one type.
MEANINGFUL = {
    (function, position, parameter): values
    for places, parameter, values in [
        (at("extract date_part", 0), "text", FIELDS),
        (at("date_trunc", 0), "text", UNITS),
        (at("date_trunc", 2) + at("timezone", 0) + at("make_timestamptz", 6), "text", ZONES),
        (at("timezone", 0), "interval", ["2 hours", "-05:30"]),
        (at("date_bin", 0), "interval", ["15 minutes", "1 day", "7 seconds"]),
        (at("~ ~* !~ !~* substring regexp_like regexp_match regexp_matches regexp_replace regexp_count regexp_instr "
            "regexp_substr regexp_split_to_array regexp_split_to_table", 1), "text", REGEXES),
        (at("regexp_like regexp_match regexp_matches regexp_split_to_array regexp_split_to_table", 2)
         + at("regexp_replace regexp_count", 3) + at("regexp_substr", 4) + at("regexp_replace regexp_instr", 5), "text", FLAGS),
        (at("regexp_replace", 2), "text", ["", "x", "[\\1]", "\\&\\&", "$1"]),
        (at("regexp_count regexp_instr regexp_substr regexp_replace", 2, 3, 4, 5, 6), "integer", [0, 1, 1, 1, 2]),
        (at("~~ ~~* !~~ !~~* like_escape similar_to_escape", 1), "text", LIKES),
        (at("like_escape similar_to_escape", 1) + at("substring", 2), "text", ["#", "\\", ""]),
        (at("encode decode", 1), "text", ["hex", "base64", "escape"]),
        (at("decode", 0), "text", ["6162", "YWJj", "", "a\\000"]),
        (at("convert_from convert_to", 1), "text", ["UTF8"]),
        (at("format", 0), "text", ["%s", "%s and %L", "%2$s %1$I", "%5s|%-5s|", "100%%"]),
        (at("to_date to_timestamp", 0), "text", ["2026-03-08", "2026-11-01 01:30", "1999-1-2 3:4"]),
        (at("to_date to_timestamp", 1), "text", ["YYYY-MM-DD", "YYYY-DD-MM", "YYYY-MM-DD HH24:MI"]),
        (at("to_number", 0), "text", ["12", "-3.50", "1,234.5"]),
        (at("to_number", 1), "text", ["999", "S9D99", "9,999.9"]),
        (at("repeat lpad rpad round trunc ntile nth_value lag lead trim_array get_bit get_byte set_bit set_byte", 1),
         "integer", SMALL),
        (at("array_length array_lower array_upper generate_subscripts", 1), "integer", [0, 1, 1, 2]),
        (at("set_bit", 2), "integer", [0, 1]),
        (at("array_fill", 1, 2), "integer[]", ["{1}", "{2}", "{0}"]),
        (at("make_date make_timestamp make_timestamptz", 0), "integer", [1999, 2024, 2026]),
        (at("make_date make_time make_timestamp make_timestamptz", 1, 2, 3, 4) + at("make_time", 0), "integer", [1, 2, 3, 8, 11, 29]),
        (at("make_time", 2) + at("make_timestamp make_timestamptz", 5), DOUBLE, [0, 1.5, 59.999]),
        (at("generate_series", 0, 1, 2), "integer", SMALL),
        (at("generate_series", 0, 1, 2) + at("factorial", 0), "bigint", SMALL),
        (at("generate_series", 0, 1, 2), "numeric", ["0.5", "1", "2.25", "-1"]),
        (at("generate_series", 0, 1), TIMESTAMP, TIMES[:2] + TIMES[3:5]),
        (at("generate_series", 0, 1), TIMESTAMPTZ, TIMES[:2] + TIMES[3:5]),
        (at("generate_series", 2), "interval", ["1 month", "7 days", "-100 hours"]),
        (at("#> #>> #- jsonb_set jsonb_insert", 1), "text[]", PATHS),
        (at("percentile_cont percentile_disc", 0), DOUBLE, [0, 0.25, 0.5, 0.95, 1]),
    ]
    for function, position in places
}

"""Makes random typed expressions from the signatures that reprise lists."""

from dataclasses import dataclass, replace

from samples import (
    COLUMNS,
    DOUBLE,
    MEANINGFUL,
    NUMBER_FORMATS,
    TIME,
    TIME_FORMATS,
    TIMESTAMP,
    TIMESTAMPTZ,
)

SCALARS = [name for name in COLUMNS if not name.endswith("[]")]
ELEMENTS = [name[:-2] for name in COLUMNS if name.endswith("[]")]
NUMBERS = ["smallint", "integer", "bigint", "numeric", "real", DOUBLE]
DAYS = ["date", TIMESTAMP, TIMESTAMPTZ]
FAMILIES = [NUMBERS, NUMBERS, DAYS, ["text", "character"], *([name] for name in COLUMNS if name != "json")]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]
CASTS = [
    *((a, b) for family in (NUMBERS, DAYS) for a in family for b in family),
    *((a, b) for a in COLUMNS for b in ("text", "character")),
    *(("text", b) for b in COLUMNS),
    *(("jsonb", b) for b in [*NUMBERS, "boolean", "json"]),
    ("json", "jsonb"), ("boolean", "integer"), ("integer", "boolean"), (TIMESTAMP, TIME), (TIMESTAMPTZ, TIME),
    (TIME, "interval"), ("interval", TIME), ("integer[]", "numeric[]"), ("numeric[]", "integer[]"),
    ("integer[]", "text[]"),
]

# These have a syntax of their own, unless they are quoted.
KEYWORDS = {"extract", "position", "overlay", "overlaps", "substring"}
# The last digits of these can differ, so nothing is computed from them.
INEXACT = {"asinh", "acosh", "atanh", "cbrt", "||/"}
# Of a `NUMERIC`, these are doubles unless the exponent is known to be whole.
POWERS = {"^", "power", "pow"}
# These give a `NUMERIC` the places that PostgreSQL gives it. Others can differ in trailing zeros, as the manual says.
KEEPS_SCALE = {"+", "-", "abs", "@"}


@dataclass(frozen=True)
class Signature:
    name: str
    kind: str
    parameters: tuple
    result: str
    is_variadic: bool


@dataclass(frozen=True)
class Expression:
    """In `sql`, a column is written «name», since each place where it runs names columns in its own way."""

    sql: str
    type: str
    keeps_scale: bool = True
    is_inexact: bool = False


def quote(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def columns():
    """The name, the type and the declared type of each column. Each declared type has two."""
    declared = [(name, sql_type) for name, (sql_types, _) in COLUMNS.items() for sql_type in sql_types * 2]
    return [(f"c{index}", name, sql_type) for index, (name, sql_type) in enumerate(declared)]


class Generator:
    def __init__(self, random, signatures):
        self.random = random
        self.columns = columns()
        # The operands that have been made since this was last cleared.
        self.operands = []
        self.nestable = [signature for signature in signatures if signature.kind in ("scalar", "operator")]
        self.giving = {name: [it for it in self.nestable if it.result in (name, "anyelement", "anyarray")] for name in COLUMNS}

    def leaf(self, wanted):
        pick = self.random.choice
        if wanted not in COLUMNS:
            element = self.leaf(wanted[:-2])
            return replace(element, sql=f"ARRAY[{element.sql}]", type=wanted)
        if self.random.random() < 0.7:
            name, _, declared = pick([column for column in self.columns if column[1] == wanted])
            return Expression(f"«{name}»", wanted, declared != "numeric")
        declared, value = pick(COLUMNS[wanted][0]), pick(COLUMNS[wanted][1])
        if wanted == "integer" or wanted == "numeric" and "." in value:
            return Expression(f"({value})", wanted)
        return Expression(f"{quote(value)}::{declared}", wanted)

    def operand(self, wanted, depth, is_shown=False):
        """An operand that `is_shown` becomes text, where trailing zeros would count."""
        while True:
            made = self.leaf(wanted) if depth <= 0 or wanted not in COLUMNS or self.random.random() < 0.4 else self.any(wanted, depth)
            if made.type == wanted and not made.is_inexact and (made.keeps_scale or not is_shown or "numeric" not in wanted):
                self.operands.append(made)
                return made

    def any(self, wanted, depth):
        make = self.random.choice([self.function_giving] * 4 + [self.cast, self.branches] + [self.test] * 4 * (wanted == "boolean"))
        return make(wanted, depth - 1)

    def function_giving(self, wanted, depth):
        return self.call(self.random.choice(self.giving[wanted]), depth, wanted)

    def arguments(self, signature, depth, wanted=None):
        """Returns them with the type of the result."""
        pick, parameters = self.random.choice, list(signature.parameters)
        parameters += parameters[-1:] * self.random.randrange(3) * signature.is_variadic
        has_array = "anyarray" in (*parameters, signature.result)
        choices = ELEMENTS if has_array else [name for name in COLUMNS if name != "json"]
        element = wanted.removesuffix("[]") if wanted and signature.result.startswith("any") else pick(choices)
        element = element if element in choices else pick(choices)
        concrete = {"anyelement": element, "anyarray": element + "[]"}
        arguments = []
        for position, parameter in enumerate(parameters):
            values = MEANINGFUL.get((signature.name, position, parameter))
            if (signature.name, position) == ("to_char", 1):
                values = NUMBER_FORMATS if parameters[0] in NUMBERS else TIME_FORMATS
            if values:
                arguments.append(Expression(f"{quote(pick(values))}::{parameter}", parameter))
            elif parameter == "record" or (signature.name, position) == ("row_to_json", 0):
                members = [self.operand(pick(SCALARS), 0, True).sql for _ in range(2)]
                arguments.append(Expression(f"ROW({', '.join(members)})", parameter))
            else:
                of = pick(SCALARS) if parameter == "any" else concrete.get(parameter, parameter)
                is_shown = signature.result in ("text", "json", "jsonb") or signature.name in ("/", "avg", "min_scale")
                arguments.append(self.operand(of, depth, is_shown))
        return arguments, concrete.get(signature.result, signature.result)

    def call(self, signature, depth, wanted=None):
        arguments, result = self.arguments(signature, depth, wanted)
        name, written = signature.name, [argument.sql for argument in arguments]
        # The narrower operand of an operator is cast to meet the other.
        if signature.kind == "operator" and signature.parameters == (result, result) and result in NUMBERS[1:] and self.random.random() < 0.4:
            narrower = self.operand(self.random.choice(NUMBERS[: min(NUMBERS.index(result), 3 if result == "real" else 9)]), depth, True)
            if result != "real":
                written[self.random.randrange(2)] = narrower.sql
        if signature.kind == "operator":
            sql = f"({name} {written[0]})" if len(written) == 1 else f"({written[0]} {name} {written[1]})"
        else:
            sql = f'"{name}"({", ".join(written)})' if name in KEYWORDS else f"{name}({', '.join(written)})"
        stands_for_numeric = (result == DOUBLE or name in POWERS) and set(signature.parameters) == {"numeric"}
        keeps_scale = "numeric" not in result or name in KEEPS_SCALE and all(it.keeps_scale for it in arguments)
        return Expression(sql, result, keeps_scale, name in INEXACT or stands_for_numeric)

    def cast(self, wanted, depth, source=None):
        source = source or self.random.choice([a for a, b in CASTS if b == wanted])
        declared = self.random.choice(COLUMNS[wanted][0])
        value = self.operand(source, depth, not wanted.startswith(tuple(NUMBERS)))
        if source == "text" and wanted not in ("text", "character"):
            # PostgreSQL drops the offset that we convert, and a random text is seldom a value.
            value = Expression(f"{self.operand(wanted, depth, True).sql}::text", "text")
        return Expression(f"CAST({value.sql} AS {declared})", wanted, declared != "numeric" or source in NUMBERS[:3])

    def related(self, depth, count, wanted=None):
        """Operands that have a common type, which is `wanted` if that is given."""
        family = self.random.choice([it for it in FAMILIES if wanted in it] or [[wanted]] if wanted else FAMILIES)
        family = [wanted] if wanted in ("text", "character") else family[: family.index(wanted) + 1] if wanted else family
        types = [wanted or self.random.choice(family), *self.random.choices(family, k=count - 1)]
        return [self.operand(name, depth).sql for name in types]

    def branches(self, wanted, depth):
        a, b, c = self.related(depth, 3, wanted)
        when = self.operand("boolean", depth).sql
        x, y = self.related(0, 2)
        forms = [f"CASE WHEN {when} THEN {b} ELSE {a} END", f"CASE {x} WHEN {y} THEN {a} END", f"coalesce({b}, {a}, {c})"]
        if wanted != "json":
            forms += [f"greatest({a}, {b})", f"least({c}, {a})", f"nullif({a}, {self.operand(wanted, depth).sql})"]
        if wanted + "[]" in COLUMNS:
            forms.append(f"({self.operand(wanted + '[]', depth).sql})[{self.random.randrange(-1, 4)}]")
        if wanted.endswith("[]"):
            members = self.related(depth, 2, wanted[:-2])
            forms += [f"({a})[{self.random.randrange(-1, 3)}:{self.random.randrange(4)}]", f"ARRAY[{', '.join(members)}]"]
        return Expression(self.random.choice(forms), wanted, False)

    def test(self, _, depth):
        pick = self.random.choice
        (a, b, c), (x, y), op = self.related(depth, 3), self.related(0, 2), pick(COMPARISONS)
        p, q = (self.operand("boolean", depth).sql for _ in range(2))
        element, negated = pick(ELEMENTS), pick(["", "NOT "])
        text, pattern = self.operand(pick(["text", "character"]), depth).sql, quote(pick(["a%", "_b%", "%(a|B)%", "[a-c]+"]))
        return Expression(pick([
            *[f"({a} {op} {b})"] * 4,
            f"({a} {negated}BETWEEN {pick(['', 'SYMMETRIC '])}{b} AND {c})",
            f"({a} {negated}IN ({b}, {c}))",
            f"({a} IS {negated}DISTINCT FROM {b})",
            f"({a} IS {negated}NULL)",
            f"(({a}, {x}) {op} ({b}, {y}))",
            f"({p} IS {negated}{pick(['TRUE', 'FALSE', 'UNKNOWN'])})",
            f"({negated}{p} {pick(['AND', 'OR'])} {q})",
            f"({self.operand(element, depth).sql} {op} {pick(['ANY', 'ALL'])} ({self.operand(element + '[]', depth).sql}))",
            f"({text} {negated}{pick(['LIKE', 'ILIKE', 'SIMILAR TO'])} {pattern})",
        ]), "boolean")

    def expression(self):
        if self.random.random() < 0.5:
            return self.call(self.random.choice(self.nestable), self.random.randrange(3))
        return self.any(self.random.choice([*COLUMNS, *NUMBERS, *["boolean"] * 10]), self.random.randrange(1, 4))

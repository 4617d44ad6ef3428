"""Compares random typed expressions with PostgreSQL, in every place where reprise evaluates one.

    python compare.py POSTGRES_DSN REPRISE_DSN SEED COUNT

Each signature in reprise.functions is compared until both servers have given a value for it, and then COUNT more
expressions are. Differences are printed, and make the exit status 1.
"""

import random
import re
import sys
from collections import Counter

from expressions import CASTS, Generator, quote
from samples import COLUMNS, DOUBLE, ZONES
from servers import ROWS, Column, Failure, Server, agree, load, signatures

BATCH = 25
SPAN = 3
ENGINES = ["auto", "backtrack", "general"]

# These depend on the clock, on chance or on the session, so only their types are compared.
UNREPEATABLE = ["random()", "now()", "transaction_timestamp()", "statement_timestamp()", "current_timestamp",
                "current_date", "localtime", "localtimestamp", "age(TIMESTAMP '2020-01-01')"]
# The binder has a rule for each of these, in place of signatures.
FORMS = ["coalesce(NULL, 1, 2.5)", "nullif(1, 1.0)", "pg_typeof(1.5)::text", "unnest(ARRAY[1, NULL])", "row(1, 'a b')::text",
         "bool(2)", "int2(2.5)", "int4(2.5::float8)", "int8('7')", "float4(0.1)", "float8(1)", "text(true)",
         "date(TIMESTAMP '2026-01-31 10:00')", "grouping(id) FROM t GROUP BY ROLLUP (id) ORDER BY 1"]
# These describe the session or the catalog, which are not PostgreSQL's. The tests of each client cover them.
OF_THE_SESSION = re.compile(r"pg_(?!typeof).*|(current|session)_.*|has_.*_privilege|.*_description|(to_)?reg(type|class|namespace)"
                            r"|version|set_config|format_type")


def named(sql, prefix=""):
    return re.sub("«(\\w+)»", lambda match: prefix + match[1], sql)


def listed(expressions, spell):
    return ", ".join(f"{spell(it.sql)} AS x{index}" for index, it in enumerate(expressions))


def is_beyond(sql, failure):
    """Whether PostgreSQL fails for a reason of its own, where reprise may give the exact value."""
    return (
        # It has no operators between arrays of TEXT and of VARCHAR.
        failure.code == "42883" and "character varying[]" in failure.message
        # Of the integers, it casts only INTEGER to BOOLEAN.
        or failure.code == "42846" and failure.message.endswith("int to boolean")
        # It computes the end of a period, which can be out of range.
        or failure.code == "22008" and '"overlaps"' in sql
        # Its average of floats also sums their squares.
        or failure.code == "22003" and "avg(" in sql and failure.message.endswith("overflow")
    )


def without_noise(signature, call, arguments, over=""):
    """The variance of equal floats is 0 in a window, where PostgreSQL's rounding errors leave a trace such as 1e-30."""
    if not signature.name.startswith(("var", "stddev")) or signature.parameters[0] not in ("real", DOUBLE):
        return call + over
    return f"{call}{over} * (min({arguments[0]}){over} <> max({arguments[0]}){over})::int"


class Comparison:
    def __init__(self, postgres, reprise, seed):
        self.postgres, self.reprise, self.random = Server(postgres), Server(reprise), random.Random(seed)
        self.rows = load(self.random, self.postgres, self.reprise)
        self.signatures = [it for it in signatures(self.reprise) if f"{it.name}()" not in UNREPEATABLE]
        self.generator = Generator(self.random, self.signatures)
        self.counts, self.refusals = Counter(), Counter()

    def next_rows(self):
        """Picks the zone and the rows for the next expressions."""
        self.zone, self.first = self.random.choice(ZONES), self.random.randrange(ROWS - SPAN)
        self.generator.operands.clear()
        for server in (self.postgres, self.reprise):
            server.must(f"SET TIME ZONE '{self.zone}'")
        self.some = f"(SELECT * FROM t WHERE id >= {self.first} AND id < {self.first + SPAN})"

    def as_constant(self, sql, row=0):
        return re.sub("«(\\w+)»", lambda match: self.rows[self.first + row][match[1]], sql)

    def exact_value(self, expression, row):
        """The value of an expression in PostgreSQL, also if an operand fails that the value does not depend on.

        The order of evaluation is undefined, so either server may skip such an operand, as in `1 / 0 > 0 AND false`.
        """
        def ask(sql):
            answer = self.postgres.ask(f"SELECT {self.as_constant(sql, row)}")
            return answer if isinstance(answer, Failure) else answer[0]

        answer = ask(expression.sql)
        if not isinstance(answer, Failure):
            return answer
        parts = sorted({it for it in self.generator.operands if it.sql in expression.sql}, key=lambda it: (len(it.sql), it.sql))
        failing = []
        for part in parts:
            if all(known.sql not in part.sql for known in failing) and isinstance(ask(part.sql), Failure):
                failing.append(part)
        answers = set()
        for trial in range(4 * bool(failing)):
            sql = expression.sql
            for part in failing:
                values = COLUMNS[part.type][1] if part.type in COLUMNS else ["{}"]
                sql = sql.replace(part.sql, f"({quote([None, *values][trial % (len(values) + 1)])}::{part.type})")
            answers.add(ask(sql))
        # What stands for the operand may fail further up, in a branch that is not taken or in a member of a row.
        if "CASE" in expression.sql or ") = (" in expression.sql or ") <> (" in expression.sql:
            answers = {it for it in answers if not isinstance(it, Failure)}
        return answers.pop() if len(answers) == 1 else answer

    def exact_values(self, expression, rows):
        answers = [self.exact_value(expression, row) for row in range(rows)]
        failure = next((it for it in answers if isinstance(it, Failure)), None)
        return failure or Column(answers[0].type, tuple(it.values[0] for it in answers))

    def report(self, sql, theirs, ours):
        self.counts["different"] += 1
        print(f"SET TIME ZONE '{self.zone}'; {sql}\n    PostgreSQL {theirs}\n    reprise    {ours}", flush=True)

    def judge(self, sql, theirs, ours):
        """Returns whether both gave the same value."""
        if isinstance(theirs, Failure) and not isinstance(ours, Failure) and is_beyond(sql, theirs):
            self.counts["beyond PostgreSQL"] += 1
        elif isinstance(ours, Failure) and not isinstance(theirs, Failure) and ours.code.startswith(("22", "0A", "54")):
            self.refusals[re.sub('".*"|\\d+', "_", ours.message)[:80]] += 1
        elif isinstance(theirs, Failure) and isinstance(ours, Failure) and ours.code != "XX000":
            self.counts["both fail"] += 1
        elif isinstance(theirs, Failure) or isinstance(ours, Failure) or not agree(theirs, ours):
            self.report(sql, theirs, ours)
        else:
            return True
        return False

    def each(self, server, expressions, query):
        """The answer for each expression. One statement has them all, unless it fails."""
        answer = server.ask(query(expressions)) if expressions else []
        if not isinstance(answer, Failure):
            return answer[-len(expressions):]
        if len(expressions) == 1:
            return [answer]
        return [it for half in (expressions[: len(expressions) // 2], expressions[len(expressions) // 2:]) for it in self.each(server, half, query)]

    def check(self, expressions, theirs, query, rows=SPAN):
        """Returns our answers, with None where they are not values that agree."""
        failing = [isinstance(answer, Failure) for answer in theirs]
        together = iter(self.each(self.reprise, [it for it, fails in zip(expressions, failing) if not fails], query))
        ours = [self.each(self.reprise, [it], query)[0] if fails else next(together) for it, fails in zip(expressions, failing)]
        agreed = []
        for it, their, our in zip(expressions, theirs, ours):
            if isinstance(their, Failure) and not isinstance(our, Failure):
                their = self.exact_values(it, rows)
            if isinstance(our, Failure) and not isinstance(their, Failure) and self.is_of_another_row(it, our):
                self.report(query([it]), their, our)
            agreed.append(our if self.judge(query([it]), their, our) else None)
        return agreed

    def is_of_another_row(self, expression, failure):
        """Whether reprise has failed on a row that the query leaves out."""
        names = sorted(set(re.findall("«(\\w+)»", expression.sql)))
        rows = ", ".join(f"({', '.join(self.rows[self.first + row][name] for name in names)})" for row in range(SPAN))
        alone = f"SELECT {named(expression.sql)} FROM (VALUES {rows}) v ({', '.join(names)})"
        parts = (it for it in self.generator.operands if it.sql in expression.sql)
        answers = (self.reprise.ask(f"SELECT {self.as_constant(it.sql, row)}") for it in parts for row in range(SPAN))
        is_plain = failure.code == "22012" or "out of range" in failure.message and "numeric" not in failure.message
        return is_plain and names and not isinstance(self.reprise.ask(alone), Failure) and not any(isinstance(it, Failure) for it in answers)

    def scalars(self, expressions):
        """Returns, for each expression, whether both servers gave a value for it."""
        def constant(some):
            return f"SELECT {listed(some, self.as_constant)}"

        def by_column(some):
            return f"SELECT {listed(some, named)} FROM {self.some} s ORDER BY id"

        def in_measures(some):
            return f"SELECT * FROM {self.some} MATCH_RECOGNIZE (ORDER BY ts MEASURES {listed(some, lambda sql: named(sql, 'A.'))} PATTERN (A))"

        def in_window(some):
            picked = listed(some, lambda sql: f"last_value({named(sql)}) OVER (ORDER BY ts ROWS 1 PRECEDING)")
            return f"SELECT {picked} FROM {self.some} s ORDER BY ts"

        def live(some):
            return f"SUBSCRIBE (SELECT {listed(some, named)} FROM {self.some} s) FROM START"

        self.counts["expressions"] += len(expressions)
        constants = self.check(expressions, [self.each(self.postgres, [it], constant)[0] for it in expressions], constant, 1)
        theirs = [self.each(self.postgres, [it], by_column)[0] for it in expressions]
        ours = self.check(expressions, theirs, by_column)
        kept = [index for index, answer in enumerate(ours) if answer or isinstance(theirs[index], Failure)]
        for query in (in_measures, in_window, live):
            self.check([expressions[index] for index in kept], [theirs[index] for index in kept], query)
        for engine in ENGINES:
            self.reprise.must(f"SET reprise.engine = {engine}")
            self.conditions([(expressions[index], ours[index] or theirs[index]) for index in kept])
        self.reprise.must("RESET reprise.engine")
        return [bool(a or b) for a, b in zip(constants, ours)]

    def conditions(self, cases):
        """Tests each expression on the row before the one in hand, which the engines cannot leave to the kernels."""
        def holds(expression, answer, row):
            sql = named(expression.sql, "A.")
            if isinstance(answer, Failure):
                # A test for NULL could be decided without the value.
                return f"{sql}::text = ''"
            value = answer.values[row]
            if expression.type == "json":
                sql = f"{sql}::text"
            return f"{sql} IS NULL" if value is None else f"{sql} = {quote(value)}"

        def query(some):
            tests = " OR ".join(" AND ".join([f"A.id = {self.first + row}", *(holds(*case, row) for case in some)]) for row in range(SPAN))
            rows = f"(SELECT * FROM t WHERE id BETWEEN {self.first} AND {self.first + SPAN})"
            return f"SELECT count(*) FROM {rows} MATCH_RECOGNIZE (ORDER BY ts MEASURES A.id AS id AFTER MATCH SKIP TO NEXT ROW PATTERN (A B) DEFINE B AS {tests})"

        def passes(some):
            answer = self.reprise.ask(query(some))
            return not isinstance(answer, Failure) and answer[0].values == (str(SPAN),)

        values = [case for case in cases if not isinstance(case[1], Failure)]
        for start in range(0, len(values), 5):
            if not passes(values[start:start + 5]):
                for case in values[start:start + 5]:
                    if not passes([case]):
                        self.report(query([case]), SPAN, self.reprise.ask(query([case])))
        for case in cases:
            if isinstance(case[1], Failure) and isinstance(self.exact_values(case[0], SPAN), Failure):
                self.judge(query([case]), case[1], self.each(self.reprise, [case], query)[0])

    def statement(self, sql, ours=None):
        """Compares the last column of a query, which reprise may spell as `ours`."""
        answers = [server.ask(text) for server, text in ((self.postgres, sql), (self.reprise, ours or sql))]
        return self.judge(ours or sql, *(it if isinstance(it, Failure) else it[-1] for it in answers))

    def aggregate(self, signature):
        arguments = [it.sql for it in self.generator.arguments(signature, 0)[0]]
        if signature.name in ("percentile_cont", "percentile_disc", "mode"):
            # Which of two equal intervals sorts first is undefined, so they are given one form.
            arguments[-1] = f"justify_interval({arguments[-1]})" if signature.parameters[-1] == "interval" else arguments[-1]
            direct = [self.as_constant(it) for it in arguments[:-1]]
            call = f"{signature.name}({', '.join(direct)}) WITHIN GROUP (ORDER BY {arguments[-1]})"
        else:
            call = f"{signature.name}({', '.join(arguments) or '*'})"
        rows = f"(SELECT * FROM t WHERE id >= {self.first} AND id < {self.first + 6})"
        plain = f"SELECT {named(call)} FROM {rows} s"
        is_compared = self.statement(plain)
        self.statement(f"SELECT {named(call)} FROM {rows} s GROUP BY id % 2 ORDER BY id % 2")
        for engine in ENGINES:
            self.reprise.must(f"SET reprise.engine = {engine}")
            self.statement(plain, f"SELECT * FROM {rows} MATCH_RECOGNIZE (ORDER BY ts MEASURES {named(call, 'A.')} AS x PATTERN (A+))")
        self.reprise.must("RESET reprise.engine")
        windowed = f"SELECT {named(call)} AS x FROM TUMBLE({rows}, ts, INTERVAL '1' DAY) GROUP BY window_start, window_end"
        exact = f"SELECT {named(without_noise(signature, call, arguments))} FROM {rows} s"
        self.statement(exact, windowed)
        self.statement(exact, f"SUBSCRIBE ({windowed}) FROM START")
        if "WITHIN" not in call:
            over = " OVER (ORDER BY ts ROWS 2 PRECEDING)"
            sliding = f"SELECT {named(call)}{over} AS x FROM {rows} s"
            exact = f"SELECT {named(without_noise(signature, call, arguments, over))} FROM {rows} s ORDER BY ts"
            self.statement(exact, f"{sliding} ORDER BY ts")
            self.statement(exact, f"SUBSCRIBE ({sliding}) FROM START")
        return is_compared

    def other(self, signature):
        if signature.kind == "aggregate":
            return self.aggregate(signature)
        if signature.kind == "set":
            call = self.generator.call(signature, 0).sql
            is_compared = self.statement(f"SELECT * FROM {self.as_constant(call)}")
            return is_compared if signature.result.startswith("record") else self.statement(f"SELECT {named(call)} FROM {self.some} s")
        call = f"{signature.name}({', '.join(named(it.sql) for it in self.generator.arguments(signature, 0)[0])})"
        return self.statement(f"SELECT {call} OVER (PARTITION BY id % 2 ORDER BY ts) FROM t ORDER BY id")

    def every_signature(self):
        """Returns the names that have been compared."""
        pending = self.signatures
        for _ in range(40):
            scalars, others = ([it for it in pending if (it in self.generator.nestable) == wanted] for wanted in (True, False))
            pending = []
            for start in range(0, len(scalars), BATCH):
                self.next_rows()
                some = scalars[start:start + BATCH]
                pending += [it for it, done in zip(some, self.scalars([self.generator.call(it, 0) for it in some])) if not done]
            for signature in others:
                self.next_rows()
                pending += [] if self.other(signature) else [signature]
        for signature in pending:
            self.report(str(signature), "has never given the same value", "")
        for start in range(0, len(CASTS), BATCH):
            self.next_rows()
            self.scalars([self.generator.cast(to, 0, source) for source, to in CASTS[start:start + BATCH]])
        for form in FORMS:
            self.statement(f"SELECT {form}") or self.report(form, "a value", "none")
        for call in UNREPEATABLE:
            theirs, ours = (server.ask(f"SELECT {call}")[0].type for server in (self.postgres, self.reprise))
            theirs == ours or self.report(call, theirs, ours)
        return {it.name for it in self.signatures} | {re.match(r"\w+", call)[0] for call in FORMS + UNREPEATABLE}

    def no_other_names(self, compared):
        """Fails for each of PostgreSQL's functions that reprise answers to, and that has not been compared."""
        for (name,) in self.postgres.must("SELECT DISTINCT proname FROM pg_proc"):
            if name not in compared and not OF_THE_SESSION.fullmatch(name):
                answer = self.reprise.ask(f'SELECT "{name}"(1)')
                if answer != Failure("42883", f"function {name} does not exist"):
                    self.report(name, "has a function of this name", f"has one that is not compared: {answer}")

    def run(self, count):
        self.no_other_names(self.every_signature())
        others = [it for it in self.signatures if it not in self.generator.nestable]
        for done in range(0, count, BATCH):
            if done and done % 10_000 == 0:
                print(dict(self.counts), flush=True)
            self.next_rows()
            self.scalars([self.generator.expression() for _ in range(BATCH)])
            self.other(self.random.choice(others))
        for message, times in self.refusals.most_common():
            print(f"refused {times} times: {message}")
        print(dict(self.counts))
        return self.counts["different"] == 0


if __name__ == "__main__":
    sys.exit(0 if Comparison(sys.argv[1], sys.argv[2], int(sys.argv[3])).run(int(sys.argv[4])) else 1)

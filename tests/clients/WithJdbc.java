import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

public class WithJdbc {
    static void check(Object got, Object expected) {
        if (!Objects.deepEquals(got, expected)) throw new AssertionError(got + " is not " + expected);
    }

    static List<Object> column(ResultSet rows, String name) throws SQLException {
        List<Object> values = new ArrayList<>();
        while (rows.next()) values.add(rows.getObject(name));
        return values;
    }

    static Timestamp at(int second) {
        return Timestamp.valueOf(LocalDateTime.of(2026, 1, 1, 0, 0, second));
    }

    static void roundTrip(Connection connection, String type, Object value) throws SQLException {
        connection.createStatement().execute("CREATE OR REPLACE TABLE t (v " + type + ")");
        PreparedStatement insert = connection.prepareStatement("INSERT INTO t VALUES (?), (?)");
        PreparedStatement select = connection.prepareStatement("SELECT v AS \"" + type + "\" FROM t");
        insert.setObject(1, value);
        insert.setObject(2, null);
        // From the fifth time on, a statement is prepared and its values are binary.
        for (int time = 0; time < 7; time++) {
            connection.createStatement().execute("DELETE FROM t");
            insert.execute();
            ResultSet rows = select.executeQuery();
            rows.next();
            Object got = type.endsWith("[]") ? rows.getArray(1).getArray() : value instanceof byte[] ? rows.getBytes(1) : rows.getObject(1, value.getClass());
            check(got, value);
            rows.next();
            check(rows.getObject(1), null);
        }
    }

    public static void main(String[] arguments) throws Exception {
        String url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/test";
        Connection connection = DriverManager.getConnection(url, "test", System.getenv("PGPASSWORD"));
        Statement statement = connection.createStatement();
        statement.execute("CREATE STREAM ticks (ts TIMESTAMP, symbol TEXT, price DOUBLE PRECISION, WATERMARK FOR ts AS ts)");
        PreparedStatement insert = connection.prepareStatement("INSERT INTO ticks VALUES (?, ?, ?)");
        double[] prices = {10, 9, 5, 8, 1};
        for (int second = 0; second < prices.length; second++) {
            insert.setTimestamp(1, at(second));
            insert.setString(2, "x");
            insert.setDouble(3, prices[second]);
            insert.addBatch();
        }
        check(insert.executeBatch(), new int[] {1, 1, 1, 1, 1});
        PreparedStatement falls = connection.prepareStatement("""
            SELECT * FROM ticks MATCH_RECOGNIZE (ORDER BY ts MEASURES B.ts AS at PATTERN (A B)
            DEFINE B AS price < PREV(price) - ? AND ts > ?)""");
        falls.setInt(1, 2);
        falls.setTimestamp(2, at(2));
        check(column(falls.executeQuery(), "at"), List.of(at(4)));

        roundTrip(connection, "BOOLEAN", true);
        roundTrip(connection, "SMALLINT", (short) -7);
        roundTrip(connection, "BIGINT", Long.MIN_VALUE);
        roundTrip(connection, "REAL", 0.1f);
        roundTrip(connection, "NUMERIC(38, 2)", new BigDecimal("-123456789012345678901234567890123456.70"));
        roundTrip(connection, "TEXT", "\u00e9 'a'");
        roundTrip(connection, "BYTEA", new byte[] {0, -1});
        roundTrip(connection, "DATE", java.sql.Date.valueOf("1969-12-31"));
        roundTrip(connection, "TIME", LocalTime.of(12, 30, 0, 1000));
        roundTrip(connection, "TIMESTAMP", at(1));
        roundTrip(connection, "TIMESTAMP", LocalDateTime.of(2026, 7, 1, 0, 0, 0, 5000));
        roundTrip(connection, "TIMESTAMPTZ", OffsetDateTime.parse("2026-07-01T12:00:00Z"));
        roundTrip(connection, "INT[]", new Integer[] {1, null});
        roundTrip(connection, "TEXT[]", new String[] {"a,b", null, ""});

        DatabaseMetaData about = connection.getMetaData();
        check(column(about.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME"), List.of("t", "ticks"));
        check(column(about.getColumns(null, "public", "ticks", "%"), "TYPE_NAME"), List.of("timestamp", "text", "float8"));
        check(statement.executeQuery("SELECT price FROM ticks").getMetaData().getColumnTypeName(1), "float8");
        check(connection.isValid(10), true);

        connection.setAutoCommit(false);
        statement.setFetchSize(1);
        for (String endless : List.of("SELECT 4 + value FROM generate_series(1, 1000000000000)", "SUBSCRIBE ticks AFTER 4")) {
            ResultSet rows = statement.executeQuery(endless);
            rows.next();
            check(rows.getLong(1), 5L);
        }
        statement.setQueryTimeout(1);
        try {
            statement.executeQuery("SUBSCRIBE ticks");
        } catch (SQLException error) {
            check(error.getSQLState(), "57014");
            System.out.println("passed");
        }
    }
}

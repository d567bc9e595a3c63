package peer;

import java.io.IOException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.function.Function;
import peer.Delivery.Key;

/**
 * One connection's SQL. Reading first lets new rows go in by COPY, which is cheaper than an insert
 * with `on conflict`, and keeps the states of duplicates and stale events from being sent at all.
 */
final class Tables {
  /** An event's first delivery. */
  record Entry(int partition, long offset, String outcome) {}

  record Known(Map<Key, Entry> ledger, Map<Key, Long> versions) {}

  private static final String COLUMNS =
      """
      alter table peer.events
      add column if not exists raw_partition integer,
      add column if not exists raw_offset bigint,
      add column if not exists outcome text
      """;

  /** Plans are made once, perhaps on empty tables, and must still probe the index for each key. */
  private static final String OPTIONS =
      "-c plan_cache_mode=force_generic_plan -c enable_seqscan=off -c enable_bitmapscan=off"
          + " -c enable_hashjoin=off -c enable_mergejoin=off -c enable_memoize=off -c jit=off";

  /** Two statements in one round trip. `offset 0` keeps each lookup a probe with the whole key. */
  private static final String READ =
      """
      select wanted.place, found.*
      from unnest(?::varchar[], ?::varchar[]) with ordinality wanted (source, id, place),
      lateral (select raw_partition, raw_offset, outcome from peer.events
               where source = wanted.source and id = wanted.id offset 0) found;
      select wanted.place, found.*
      from unnest(?::varchar[], ?::varchar[]) with ordinality wanted (source, id, place),
      lateral (select version from peer.records
               where source = wanted.source and id = wanted.id offset 0) found
      """;

  private static final String UPDATE =
      """
      insert into peer.records as stored (source, id, version, state, event_id, deleted)
      select source, id, version, convert_from(state, 'UTF8')::jsonb, event_id, state is null
      from (select unnest(?::varchar[]) source, unnest(?::varchar[]) id,
                   unnest(?::int8[]) as version, unnest(?::bytea[]) state,
                   unnest(?::varchar[]) event_id) newest
      on conflict (source, id) do update
      set version = excluded.version, state = excluded.state, event_id = excluded.event_id,
          deleted = excluded.deleted
      where stored.version < excluded.version
      """;

  private final Connection connection = connect();
  private final PreparedStatement read = connection.prepareStatement(READ);
  private final PreparedStatement update = connection.prepareStatement(UPDATE);
  private final Copy copy = new Copy(connection);

  Tables() throws SQLException {
    connection.setAutoCommit(false);
  }

  static void addColumns() throws SQLException {
    try (var connection = connect();
        var statement = connection.createStatement()) {
      statement.execute(COLUMNS);
    }
  }

  Known read(List<Delivery> batch) throws SQLException {
    List<Key> events = batch.stream().map(d -> d.event).distinct().toList();
    List<Key> records =
        batch.stream().filter(Delivery::hasRecord).map(d -> d.record).distinct().toList();
    read.setObject(1, texts(events, Key::source));
    read.setObject(2, texts(events, Key::id));
    read.setObject(3, texts(records, Key::source));
    read.setObject(4, texts(records, Key::id));
    read.execute();
    var known = new Known(HashMap.newHashMap(events.size()), new HashMap<>());
    try (var rows = read.getResultSet()) {
      while (rows.next()) {
        var entry = new Entry(rows.getInt(2), rows.getLong(3), rows.getString(4));
        known.ledger.put(events.get(rows.getInt(1) - 1), entry);
      }
    }
    read.getMoreResults();
    try (var rows = read.getResultSet()) {
      while (rows.next()) {
        known.versions.put(records.get(rows.getInt(1) - 1), rows.getLong(2));
      }
    }
    return known;
  }

  void insertEvents(List<Delivery> rows) throws IOException, SQLException {
    copy.into(
        "peer.events (source, id, type, record_key, raw_partition, raw_offset, outcome)",
        rows,
        d -> {
          copy.row(7).text(d.event.source()).text(d.event.id()).text(d.type);
          copy.text(d.record == null ? "" : d.record.id());
          copy.int4(d.message.partition()).int8(d.message.offset()).text(d.outcome);
        });
  }

  void insertRecords(List<Delivery> rows) throws IOException, SQLException {
    copy.into(
        "peer.records (source, id, version, state, event_id, deleted)",
        rows,
        d -> {
          copy.row(6).text(d.record.source()).text(d.record.id()).int8(d.version);
          copy.jsonb(d.state()).text(d.event.id()).bool(d.deletes());
        });
  }

  void updateRecords(List<Delivery> rows) throws IOException, SQLException {
    if (rows.isEmpty()) {
      return;
    }
    byte[][] states = new byte[rows.size()][];
    for (int row = 0; row < states.length; row++) {
      states[row] = rows.get(row).state();
    }
    update.setObject(1, texts(rows, d -> d.record.source()));
    update.setObject(2, texts(rows, d -> d.record.id()));
    update.setObject(3, rows.stream().mapToLong(d -> d.version).toArray());
    update.setObject(4, states);
    update.setObject(5, texts(rows, d -> d.event.id()));
    update.executeUpdate();
  }

  void commit() throws SQLException {
    connection.commit();
  }

  void rollback() throws SQLException {
    connection.rollback();
  }

  private static Connection connect() throws SQLException {
    var settings = new Properties();
    settings.setProperty("password", System.getenv("PGPASSWORD"));
    settings.setProperty("options", OPTIONS);
    settings.setProperty("prepareThreshold", "1");
    settings.setProperty("maxSendBufferSize", "262144");
    return DriverManager.getConnection(System.getenv("JDBC_URL"), settings);
  }

  private static <T> String[] texts(List<T> rows, Function<T, String> field) {
    return rows.stream().map(field).toArray(String[]::new);
  }
}

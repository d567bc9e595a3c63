package peer;

import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import peer.Delivery.Key;
import peer.Tables.Entry;

/** Takes whatever waits as one batch, and decides each event's outcome in one transaction. */
final class Store {
  private static final int BATCH_BYTES = 4 << 20;

  /** A unique violation or a deadlock: another connection wrote one of the keys meanwhile. */
  private static final Set<String> RACES = Set.of("23505", "40P01");

  private final BlockingQueue<Chunk> waiting = new LinkedBlockingQueue<>();
  private final Tables tables;
  private final Publisher publisher;
  private final Backlog backlog;

  Store(Tables tables, Publisher publisher, Backlog backlog) {
    this.tables = tables;
    this.publisher = publisher;
    this.backlog = backlog;
  }

  void add(Chunk chunk) {
    waiting.add(chunk);
  }

  Void run() throws InterruptedException, IOException, SQLException {
    while (true) {
      List<Chunk> chunks = new ArrayList<>();
      List<Delivery> batch = new ArrayList<>();
      long bytes = 0;
      Chunk chunk = waiting.take();
      do {
        chunks.add(chunk);
        batch.addAll(chunk.deliveries());
        bytes += chunk.bytes();
      } while (bytes < BATCH_BYTES && (chunk = waiting.poll()) != null);
      commit(batch);
      backlog.stored(bytes);
      publisher.add(chunks);
    }
  }

  private void commit(List<Delivery> batch) throws IOException, SQLException {
    while (true) {
      try {
        apply(batch);
        tables.commit();
        return;
      } catch (SQLException error) {
        if (error.getSQLState() == null || !RACES.contains(error.getSQLState())) {
          throw error;
        }
        tables.rollback();
      }
    }
  }

  private void apply(List<Delivery> batch) throws IOException, SQLException {
    Tables.Known known = tables.read(batch);
    List<Delivery> fresh = new ArrayList<>(batch.size());
    Map<Key, Delivery> changed = HashMap.newHashMap(batch.size());
    Map<Key, Delivery> newest = HashMap.newHashMap(batch.size());
    for (Delivery delivery : batch) {
      int partition = delivery.message.partition();
      long offset = delivery.message.offset();
      Entry entry = known.ledger().get(delivery.event);
      if (entry == null) {
        delivery.outcome = judge(delivery, changed, known.versions());
        known.ledger().put(delivery.event, new Entry(partition, offset, delivery.outcome));
        fresh.add(delivery);
      } else {
        // The same position means a crash between the commits: stored, but never published.
        boolean isFirst = entry.partition() == partition && entry.offset() == offset;
        delivery.outcome = isFirst ? entry.outcome() : null;
      }
      delivery.isNewest = false;
      if ("applied".equals(delivery.outcome)) {
        newest.put(delivery.record, delivery);
      }
    }
    newest.values().forEach(delivery -> delivery.isNewest = true);

    List<Delivery> inserts = new ArrayList<>();
    List<Delivery> updates = new ArrayList<>();
    for (Delivery delivery : fresh) {
      if (delivery.isNewest) {
        (known.versions().containsKey(delivery.record) ? updates : inserts).add(delivery);
      }
    }
    tables.insertEvents(fresh);
    tables.insertRecords(inserts);
    tables.updateRecords(updates);
  }

  private static String judge(
      Delivery delivery, Map<Key, Delivery> changed, Map<Key, Long> versions) {
    if (!delivery.hasRecord()) {
      return "no_record";
    }
    Delivery earlier = changed.get(delivery.record);
    Long held = earlier == null ? versions.get(delivery.record) : earlier.version;
    if (held != null && held >= delivery.version) {
      return "stale";
    }
    changed.put(delivery.record, delivery);
    return "applied";
  }
}

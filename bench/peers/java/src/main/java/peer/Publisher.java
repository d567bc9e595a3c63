package peer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Publishes stored batches and moves the group's offsets, one Kafka transaction at a time. */
final class Publisher {
  /** A transaction costs a marker in each partition, so under a backlog it stays open this long. */
  private static final long BUSY_NANOS = Duration.ofMillis(500).toNanos();

  private static final int BUFFER_BYTES = 128 << 20;

  /**
   * They take turns. A producer that begins before its last markers are written is made to wait
   * 20 ms by the broker.
   */
  private static final int PRODUCERS = 2;

  private final BlockingQueue<List<Chunk>> waiting = new LinkedBlockingQueue<>();
  private final List<Producer<byte[], byte[]>> producers = new ArrayList<>();
  private final Backlog backlog;

  Publisher(String brokers, String prefix, String compression, List<Lane> lanes, Backlog backlog) {
    this.backlog = backlog;
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", brokers);
    settings.put("acks", "all");
    settings.put("compression.type", compression);
    // A commit sends at once, so this only lets batches fill under a backlog.
    settings.put("linger.ms", 100);
    // Each partition's open batch takes its full size from the buffer.
    int share = BUFFER_BYTES / 2 / (3 * lanes.size());
    settings.put("batch.size", Math.clamp(share, 16 << 10, 512 << 10));
    settings.put("buffer.memory", BUFFER_BYTES);
    settings.put("max.request.size", 8 << 20);
    settings.put("send.buffer.bytes", -1);
    settings.put("retry.backoff.ms", 2);
    settings.put("metadata.max.idle.ms", Duration.ofDays(1).toMillis());
    settings.put("enable.metrics.push", false);
    for (int index = 0; index < PRODUCERS; index++) {
      // Fixed IDs let a restart end what the last process left open, and fence it.
      settings.put("transactional.id", prefix + "-java-" + index);
      var producer =
          new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
      producer.initTransactions();
      // Otherwise the first message to each topic would wait for its metadata.
      for (Lane lane : lanes) {
        List.of(lane.events(), lane.records(), lane.seen()).forEach(producer::partitionsFor);
      }
      producers.add(producer);
    }
  }

  void add(List<Chunk> batch) {
    waiting.add(batch);
  }

  Void run() throws InterruptedException, IOException {
    while (true) {
      for (var producer : producers) {
        transact(producer, waiting.take());
      }
    }
  }

  private void transact(Producer<byte[], byte[]> producer, List<Chunk> first)
      throws InterruptedException, IOException {
    long deadline = System.nanoTime() + BUSY_NANOS;
    Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
    long bytes = 0;
    producer.beginTransaction();
    for (List<Chunk> batch = first; batch != null; batch = next(deadline)) {
      for (Chunk chunk : batch) {
        for (Delivery delivery : chunk.deliveries()) {
          send(producer, delivery);
        }
        offsets.put(chunk.lane().raw(), new OffsetAndMetadata(chunk.nextOffset()));
        backlog.sent(chunk.bytes());
        bytes += chunk.bytes();
      }
    }
    producer.sendOffsetsToTransaction(offsets, first.getFirst().generation());
    // This throws if any message was refused.
    producer.commitTransaction();
    backlog.committed(bytes);
  }

  /** Null when it is time to commit. */
  private List<Chunk> next(long deadline) throws InterruptedException {
    long left = deadline - System.nanoTime();
    return left <= 0 ? null : waiting.poll(backlog.isDeep() ? left : 0, NANOSECONDS);
  }

  private static void send(Producer<byte[], byte[]> producer, Delivery delivery)
      throws IOException {
    if (delivery.outcome == null) {
      return;
    }
    Lane lane = delivery.lane;
    var raw = delivery.message;
    int partition = raw.partition();

    var event =
        new ProducerRecord<>(lane.events(), partition, raw.key(), raw.value(), raw.headers());
    event.headers().add("ce_outcome", delivery.outcome.getBytes(UTF_8));
    producer.send(event);

    if (delivery.isNewest) {
      var record = new ProducerRecord<>(lane.records(), partition, raw.key(), delivery.state());
      for (Header header : raw.headers()) {
        if (header.key().startsWith("ce_") || header.key().equals("content-type")) {
          record.headers().add(header);
        }
      }
      producer.send(record);
    }

    String seen =
        "{\"partition\":" + partition + ",\"offset\":" + raw.offset()
            + ",\"outcome\":\"" + delivery.outcome + "\"}";
    byte[] id = delivery.event.id().getBytes(UTF_8);
    producer.send(new ProducerRecord<>(lane.seen(), partition, id, seen.getBytes(UTF_8)));
  }
}

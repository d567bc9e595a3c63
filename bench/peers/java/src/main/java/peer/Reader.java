package peer;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InterruptException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Polls every raw topic, ahead of the stores. */
final class Reader implements ConsumerRebalanceListener {
  record Route(Lane lane, Store store) {}

  /** About what a message's key and headers take. */
  private static final int OVERHEAD = 300;

  private final KafkaConsumer<byte[], byte[]> consumer;
  private final String prefix;
  private final Backlog backlog;

  Reader(String brokers, String prefix, Backlog backlog) {
    this.prefix = prefix;
    this.backlog = backlog;
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", brokers);
    settings.put("group.id", prefix);
    // A restart takes over at once, without waiting for the old session to end.
    settings.put("group.instance.id", prefix);
    settings.put("isolation.level", "read_committed");
    settings.put("auto.offset.reset", "earliest");
    settings.put("enable.auto.commit", false);
    settings.put("max.poll.records", 10_000);
    settings.put("max.partition.fetch.bytes", 2 << 20);
    settings.put("fetch.max.bytes", 16 << 20);
    // The kernel then grows the buffer beyond the default of 64 KiB.
    settings.put("receive.buffer.bytes", -1);
    settings.put("enable.metrics.push", false);
    consumer =
        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  List<Lane> lanes() {
    var isRaw = Pattern.compile(Pattern.quote(prefix) + "[.][^.]+[.]raw").asMatchPredicate();
    return consumer.listTopics().values().stream()
        .flatMap(List::stream)
        .filter(info -> isRaw.test(info.topic()))
        .map(info -> new TopicPartition(info.topic(), info.partition()))
        .sorted(Comparator.comparing(TopicPartition::topic).thenComparing(TopicPartition::partition))
        .map(raw -> Lane.of(prefix, raw))
        .toList();
  }

  void run(Map<TopicPartition, Route> routes) throws InterruptedException {
    var topics = routes.keySet().stream().map(TopicPartition::topic).distinct().toList();
    consumer.subscribe(topics, this);
    while (true) {
      var polled = consumer.poll(Duration.ofSeconds(1));
      var generation = consumer.groupMetadata();
      for (TopicPartition partition : polled.partitions()) {
        Route route = routes.get(partition);
        List<Delivery> deliveries = new ArrayList<>();
        int bytes = 0;
        for (var message : polled.records(partition)) {
          deliveries.add(new Delivery(route.lane, message));
          bytes += message.serializedValueSize() + OVERHEAD;
        }
        backlog.admit(bytes);
        route.store.add(new Chunk(route.lane, deliveries, bytes, generation));
      }
    }
  }

  /** The next generation reads from the group's offsets, so they must be up to date. */
  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    try {
      backlog.awaitEmpty();
    } catch (InterruptedException error) {
      throw new InterruptException(error);
    }
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
}

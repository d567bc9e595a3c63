package peer;

import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;

/** What one poll gave of one partition, and the group's generation at that time. */
record Chunk(Lane lane, List<Delivery> deliveries, int bytes, ConsumerGroupMetadata generation) {
  long nextOffset() {
    return deliveries.getLast().message.offset() + 1;
  }
}

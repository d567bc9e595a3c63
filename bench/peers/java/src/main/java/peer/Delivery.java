package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.header.Header;

/** A raw message. Its headers say all but the state, so few bodies need to be parsed. */
final class Delivery {
  /** An event or a record of a source. */
  record Key(String source, String id) {}

  final Lane lane;
  final ConsumerRecord<byte[], byte[]> message;
  Key event;
  String type;
  Key record;
  Long version;

  /** Null for a duplicate. */
  String outcome;

  /** Whether it is the last of its batch to change its record. */
  boolean isNewest;

  private byte[] state;

  Delivery(Lane lane, ConsumerRecord<byte[], byte[]> message) {
    this.lane = lane;
    this.message = message;
    for (Header header : message.headers()) {
      switch (header.key()) {
        case "ce_id" -> event = new Key(lane.source(), text(header));
        case "ce_type" -> type = text(header);
        case "ce_subject" -> record = new Key(lane.source(), text(header));
        case "ce_recordversion" -> version = Long.valueOf(text(header));
        default -> {}
      }
    }
  }

  boolean hasRecord() {
    return record != null && version != null;
  }

  boolean deletes() {
    return type.endsWith(".deleted");
  }

  /** Null when it deletes. */
  byte[] state() throws IOException {
    if (state == null && !deletes()) {
      state = Event.parse(message.value()).state().getBytes(UTF_8);
    }
    return state;
  }

  private static String text(Header header) {
    return new String(header.value(), UTF_8);
  }
}

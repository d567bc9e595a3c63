package peer;

import org.apache.kafka.common.TopicPartition;

/** One partition number of a source, and its four topics. */
record Lane(String source, TopicPartition raw, String events, String records, String seen) {
  static Lane of(String prefix, TopicPartition raw) {
    String stem = raw.topic().substring(0, raw.topic().length() - ".raw".length());
    String source = stem.substring(prefix.length() + 1);
    return new Lane(source, raw, stem + ".events", stem + ".records", stem + ".seen");
  }
}

package peer;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.kafka.common.TopicPartition;

/**
 * All of the consumer's job on Kafka's Java client and JDBC. Three stages overlap: one reader, a
 * store for each core, and one publisher. A partition keeps to one store, and so stays in order.
 */
public final class WholeJob {
  private WholeJob() {}

  public static void main(String[] arguments) throws Exception {
    // A restart goes on from the group's offsets, which is all the recovery that is needed.
    Thread.setDefaultUncaughtExceptionHandler(
        (_, error) -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
    String brokers = System.getenv("BROKERS");
    String prefix = System.getenv("PREFIX");
    String compression = System.getenv().getOrDefault("COMPRESSION", "none");

    var backlog = new Backlog();
    var reader = new Reader(brokers, prefix, backlog);
    List<Lane> lanes = reader.lanes();
    var publisher = new Publisher(brokers, prefix, compression, lanes, backlog);
    start("publisher", publisher::run);

    Tables.addColumns();
    List<Store> stores = new ArrayList<>();
    for (int core = 0; core < Runtime.getRuntime().availableProcessors(); core++) {
      var store = new Store(new Tables(), publisher, backlog);
      stores.add(store);
      start("store-" + core, store::run);
    }
    Map<TopicPartition, Reader.Route> routes = new HashMap<>();
    for (Lane lane : lanes) {
      routes.put(lane.raw(), new Reader.Route(lane, stores.get(routes.size() % stores.size())));
    }
    reader.run(routes);
  }

  private static void start(String name, Callable<Void> stage) {
    Thread.ofPlatform()
        .name(name)
        .start(
            () -> {
              try {
                stage.call();
              } catch (Exception error) {
                throw new IllegalStateException(name + " failed", error);
              }
            });
  }
}

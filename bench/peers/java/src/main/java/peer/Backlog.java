package peer;

/** The bytes that are on their way between the stages. */
final class Backlog {
  /** Enough to keep every store fed, and little enough to die in the young generation. */
  private static final long LIMIT = 64 << 20;

  private static final long DEEP = 1 << 20;

  private long unstored;
  private long unsent;
  private long uncommitted;

  synchronized void admit(int bytes) throws InterruptedException {
    while (unsent > LIMIT) {
      wait();
    }
    unstored += bytes;
    unsent += bytes;
    uncommitted += bytes;
  }

  synchronized void stored(long bytes) {
    unstored -= bytes;
  }

  synchronized void sent(long bytes) {
    unsent -= bytes;
    notifyAll();
  }

  synchronized void committed(long bytes) {
    uncommitted -= bytes;
    notifyAll();
  }

  /** Whether the stores are behind, so that throughput matters more than latency. */
  synchronized boolean isDeep() {
    return unstored > DEEP;
  }

  synchronized void awaitEmpty() throws InterruptedException {
    while (uncommitted > 0) {
      wait();
    }
  }
}

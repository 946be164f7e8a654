import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.apache.zookeeper.CreateMode.EPHEMERAL;
import static org.apache.zookeeper.CreateMode.EPHEMERAL_SEQUENTIAL;
import static org.apache.zookeeper.CreateMode.PERSISTENT;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Timer;
import java.util.TimerTask;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import org.apache.zookeeper.KeeperException.Code;
import org.apache.zookeeper.ZooKeeper;

/** The application in the benchmark of many names. bench/tool/names.rs describes the commands. */
public class ZooKeeperNames {
  static final int SESSION_MILLISECONDS = 30_000;
  static final int SHORT_TIMEOUT_MILLISECONDS = 50;
  static final int IN_FLIGHT = 1000;
  /** Untimed rounds, in which the JVM compiles the client. */
  static final int WARM_UP = 200;
  static final Timer NUDGES = new Timer(true);

  static double milliseconds(long since) {
    return (System.nanoTime() - since) / 1e6;
  }

  /** One that has its session, and has written before. */
  static ZooKeeper connected(String server, String parent) throws Exception {
    var ready = new CompletableFuture<Object>();
    var client = new ZooKeeper(server, SESSION_MILLISECONDS, ready::complete);
    ready.get(60, SECONDS);
    // ZooKeeper 3.8.0 now and then leaves a write unanswered until the session's next ping.
    NUDGES.schedule(new TimerTask() {
      @Override
      public void run() {
        client.exists("/", false, (code, path, context, stat) -> {}, null);
      }
    }, 100, 100);
    client.create(parent, null, OPEN_ACL_UNSAFE, PERSISTENT);
    return client;
  }

  static CompletableFuture<Code> bid(ZooKeeper client, String path) {
    var outcome = new CompletableFuture<Code>();
    client.create(path, null, OPEN_ACL_UNSAFE, EPHEMERAL,
        (code, asked, context, name) -> outcome.complete(Code.get(code)), null);
    return outcome;
  }

  static List<Double> win(String server, String parent, int count) throws Exception {
    var client = connected(server, parent);
    var times = new ArrayList<Double>();
    for (int index = -WARM_UP; index < count; index++) {
      long started = System.nanoTime();
      client.create(parent + "/" + index, null, OPEN_ACL_UNSAFE, EPHEMERAL);
      times.add(milliseconds(started));
    }
    return times.subList(WARM_UP, times.size());
  }

  static void hold(String server, String parent, int count) throws Exception {
    var client = connected(server, parent);
    var window = new Semaphore(IN_FLIGHT);
    System.out.println("BIDDING");
    long started = System.nanoTime();
    for (int index = 0; index < count; index++) {
      window.acquire();
      bid(client, parent + "/" + index).thenAccept(code -> {
        if (code != Code.OK) {
          System.err.println("a name was not won: " + code);
          System.exit(1);
        }
        window.release();
      });
    }
    window.acquire(IN_FLIGHT);
    System.out.println("HOLDING " + milliseconds(started) / 1e3);
    NUDGES.cancel();
    SECONDS.sleep(3600);
  }

  /** The recipe: the lowest sequential child leads, and the next watches it and then looks again. */
  static List<Double> pass(String first, String second, String parent, int count) throws Exception {
    ZooKeeper[] both = {connected(first, parent), connected(second, parent + "-warm")};
    var held = both[0].create(parent + "/", null, OPEN_ACL_UNSAFE, EPHEMERAL_SEQUENTIAL);
    var times = new ArrayList<Double>();
    for (int turn = 1; turn <= WARM_UP + count; turn++) {
      var rival = both[turn % 2];
      var own = rival.create(parent + "/", null, OPEN_ACL_UNSAFE, EPHEMERAL_SEQUENTIAL);
      var gone = new CompletableFuture<Object>();
      rival.getData(held, gone::complete, null);
      Thread.sleep(turn > WARM_UP ? 20 : 0);
      long started = System.nanoTime();
      both[(turn + 1) % 2].delete(held, -1, (code, path, context) -> {}, null);
      gone.get(60, SECONDS);
      held = parent + "/" + Collections.min(rival.getChildren(parent, false));
      times.add(milliseconds(started));
      if (!held.equals(own)) {
        throw new IllegalStateException("the rival does not lead");
      }
    }
    return times.subList(WARM_UP, times.size());
  }

  static void keepWinning(String[] servers, String parent) throws Exception {
    var client = connected(servers[0], parent);
    long session = client.getSessionId();
    byte[] password = client.getSessionPasswd();
    var interrupted = new CountDownLatch(1);
    var printed = new CompletableFuture<Void>();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      interrupted.countDown();
      printed.completeOnTimeout(null, 60, SECONDS).join();
    }));
    System.out.println("WINNING");
    double longest = 0;
    long started = System.nanoTime();
    // Each attempt has a new name, since one that timed out may yet succeed.
    for (int attempt = 0, server = 0; attempt < 100_000 && milliseconds(started) < 60_000; attempt++) {
      var outcome = bid(client, parent + "/" + attempt)
          .completeOnTimeout(Code.OPERATIONTIMEOUT, SHORT_TIMEOUT_MILLISECONDS, MILLISECONDS);
      if (outcome.get() == Code.OK) {
        longest = Math.max(longest, milliseconds(started));
        if (interrupted.await(2, MILLISECONDS)) {
          System.out.println(longest);
          break;
        }
        started = System.nanoTime();
      } else {
        // The client sleeps up to a second before it reconnects. A new one takes the session at once;
        // this call ends the old one without telling the servers.
        client.getTestable().injectSessionExpiration();
        server = (server + 1) % servers.length;
        client = new ZooKeeper(servers[server], SESSION_MILLISECONDS, event -> {}, session, password);
      }
    }
    printed.complete(null);
  }

  public static void main(String[] words) throws Exception {
    switch (words[0]) {
      case "win" -> System.out.println(win(words[1], "/" + words[2], Integer.parseInt(words[3])));
      case "hold" -> hold(words[1], "/" + words[2], Integer.parseInt(words[3]));
      case "pass" ->
          System.out.println(pass(words[1], words[2], "/" + words[3], Integer.parseInt(words[4])));
      case "keep-winning" -> keepWinning(words[1].split(","), "/" + words[2]);
      default -> throw new IllegalArgumentException("no such command: " + words[0]);
    }
  }
}

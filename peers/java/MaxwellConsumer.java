import com.zendesk.maxwell.Maxwell;
import com.zendesk.maxwell.MaxwellConfig;
import com.zendesk.maxwell.MaxwellContext;
import com.zendesk.maxwell.producer.AbstractProducer;
import com.zendesk.maxwell.row.RowMap;
import java.util.ArrayList;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;

/** Deletes the key of each changed row, as a custom producer of Maxwell's: no JSON is made. */
final class MaxwellConsumer extends AbstractProducer {
  private static final int BATCH_LIMIT = 4096;

  private final BlockingQueue<RowMap> changed = new ArrayBlockingQueue<>(BATCH_LIMIT);

  private MaxwellConsumer(MaxwellContext context) {
    super(context);
  }

  @Override
  public void push(RowMap row) throws InterruptedException {
    changed.put(row);
  }

  /** Sends all that has arrived as one batch, while Maxwell decodes on. */
  private void unlink(Batch batch) {
    var rows = new ArrayList<RowMap>();
    try {
      while (true) {
        rows.add(changed.take());
        changed.drainTo(rows);
        for (var row : rows) {
          // Maxwell's own heartbeats come this way too.
          if (row.shouldOutput(outputConfig) && row.hasData("id")) {
            batch.add(row.getTable(), row.getData("id"));
            if (row.getOldData("id") != null) {
              batch.add(row.getTable(), row.getOldData("id"));
            }
          }
        }
        batch.unlink();
        context.setPosition(rows.get(rows.size() - 1));
        rows.clear();
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  public static void main(String[] args) throws Exception {
    var arguments = Arguments.parse(args);
    String[] settings = {
      "--host=" + Arguments.HOST,
      "--port=" + arguments.mysqlPort(),
      "--user=" + Arguments.USER,
      "--password=" + Arguments.PASSWORD,
      // It would ask with SHOW MASTER STATUS, which MySQL 8.4 lacks.
      "--init_position=%s:%d:0".formatted(arguments.logFile(), arguments.logOffset()),
      // The rows of other tables are dropped before they are converted.
      "--filter=exclude: *.*, include: bench.t, include: bench.sbtest1",
      "--bootstrapper=none",
    };
    var config = new MaxwellConfig(settings);
    config.producerFactory =
        context -> {
          var consumer = new MaxwellConsumer(context);
          var thread = new Thread(() -> consumer.unlink(new Batch(arguments)));
          thread.setDaemon(true);
          thread.start();
          return consumer;
        };
    new Maxwell(config).run();
    // It returns only after a failure, which it has logged.
    System.exit(1);
  }
}

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import com.alibaba.otter.canal.instance.core.CanalInstance;
import com.alibaba.otter.canal.instance.manager.CanalInstanceWithManager;
import com.alibaba.otter.canal.instance.manager.model.Canal;
import com.alibaba.otter.canal.instance.manager.model.CanalParameter;
import com.alibaba.otter.canal.parse.inbound.AbstractEventParser;
import com.alibaba.otter.canal.protocol.CanalEntry;
import com.alibaba.otter.canal.protocol.ClientIdentity;
import com.alibaba.otter.canal.server.embedded.CanalServerWithEmbedded;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.slf4j.LoggerFactory;

/** Deletes the key of each changed row, with Alibaba's Canal embedded: no TCP hop to a server. */
final class CanalConsumer {
  private static final String DESTINATION = "bench";
  private static final int ENTRIES_A_BATCH = 1024;

  private CanalConsumer() {}

  private static CanalInstance instance(Arguments arguments) {
    var settings = new CanalParameter();
    settings.setDbAddresses(List.of(new InetSocketAddress(Arguments.HOST, arguments.mysqlPort())));
    settings.setDbUsername(Arguments.USER);
    settings.setDbPassword(Arguments.PASSWORD);
    settings.setSlaveId(3003L);
    // It would ask with SHOW MASTER STATUS, which MySQL 8.4 lacks.
    String start = "{\"journalName\": \"%s\", \"position\": %d}";
    settings.setPositions(List.of(start.formatted(arguments.logFile(), arguments.logOffset())));
    settings.setIndexMode(CanalParameter.IndexMode.MEMORY);
    settings.setDetectingEnable(false);
    // canal.instance.memory.rawEntry: entries are not serialised for a client in this process.
    settings.setMemoryStorageRawEntry(false);
    // canal.instance.memory.batch.mode: so that a wait can be for one entry.
    settings.setStorageBatchMode(CanalParameter.BatchMode.ITEMSIZE);
    // canal.instance.parser.parallel: decodes in a pipeline of threads.
    settings.setParallel(!arguments.forLatency());

    var canal = new Canal();
    canal.setId(1L);
    canal.setName(DESTINATION);
    canal.setCanalParameter(settings);
    var instance = new CanalInstanceWithManager(canal, "bench\\.t,bench\\.sbtest1");
    // canal.instance.filter.field: other columns are left out of the entries.
    var parser = (AbstractEventParser<?>) instance.getEventParser();
    parser.setFieldFilter("bench.t:id,bench.sbtest1:id");
    return instance;
  }

  private static void add(Batch batch, CanalEntry.Entry entry) throws IOException {
    for (var row : CanalEntry.RowChange.parseFrom(entry.getStoreValue()).getRowDatasList()) {
      for (var image : List.of(row.getBeforeColumnsList(), row.getAfterColumnsList())) {
        if (!image.isEmpty()) {
          batch.add(entry.getHeader().getTableName(), image.get(0).getValue());
        }
      }
    }
  }

  public static void main(String[] args) throws IOException {
    // Unconfigured, Logback prints a line for each batch.
    ((Logger) LoggerFactory.getLogger(Logger.ROOT_LOGGER_NAME)).setLevel(Level.WARN);
    var arguments = Arguments.parse(args);
    var server = new CanalServerWithEmbedded();
    server.setCanalInstanceGenerator(destination -> instance(arguments));
    server.start();
    server.start(DESTINATION);
    var client = new ClientIdentity(DESTINATION, (short) 1);
    server.subscribe(client);

    var batch = new Batch(arguments);
    while (true) {
      // Takes what has arrived. If nothing has, waits for the first entry.
      var message = server.getWithoutAck(client, ENTRIES_A_BATCH);
      if (message.getId() == -1) {
        message = server.getWithoutAck(client, 1, 0L, TimeUnit.SECONDS);
      }
      for (var entry : message.getEntries()) {
        if (entry.getEntryType() == CanalEntry.EntryType.ROWDATA) {
          add(batch, entry);
        }
      }
      batch.unlink();
      server.ack(client, message.getId());
    }
  }
}

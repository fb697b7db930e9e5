import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.ChangeEventFormat;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;

/** Deletes the key of each changed row, with Debezium's embedded engine. */
final class DebeziumConsumer {
  private DebeziumConsumer() {}

  private static Properties settings(Arguments arguments) {
    var settings = new Properties();
    settings.put("name", "bench");
    settings.put("topic.prefix", "bench");
    settings.put("connector.class", "io.debezium.connector.mysql.MySqlConnector");
    settings.put("database.hostname", Arguments.HOST);
    settings.put("database.port", String.valueOf(arguments.mysqlPort()));
    settings.put("database.user", Arguments.USER);
    settings.put("database.password", Arguments.PASSWORD);
    settings.put("database.server.id", "3002");
    settings.put("database.ssl.mode", "disabled");
    settings.put("offset.storage.file.filename", "offsets");
    settings.put("schema.history.internal", "io.debezium.relational.history.MemorySchemaHistory");
    settings.put("snapshot.mode", "no_data");
    // Its keep-alive thread would take the benchmark's pauses for a lost connection.
    settings.put("connect.keep.alive", "false");

    // Nothing is converted or sent that the consumer does not read.
    settings.put("table.include.list", "bench\\.t,bench\\.sbtest1");
    settings.put("column.include.list", "bench\\..*\\.id");
    settings.put("include.schema.changes", "false");
    settings.put("tombstones.on.delete", "false");
    settings.put("extended.headers.enabled", "false");
    settings.put("statistics.metrics.enabled", "false");
    // A batch is handed over when it is full, or after the interval, so one record is the quickest.
    // An interval of 1 ms is no substitute: the engine spins through the last millisecond of each.
    settings.put("max.batch.size", arguments.forLatency() ? "1" : "8192");
    settings.put("max.queue.size", "32768");
    settings.put("poll.interval.ms", "100");
    // There are no transforms for more threads to share.
    settings.put("record.processing.threads", "1");
    return settings;
  }

  public static void main(String[] args) {
    var arguments = Arguments.parse(args);
    var batch = new Batch(arguments);
    // The Connect format hands over records as they are, with no JSON between.
    DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
        .using(settings(arguments))
        .notifying(
            (events, committer) -> {
              for (var event : events) {
                // A change of id arrives as a delete and a create, so a record's key is enough.
                var key = (Struct) event.record().key();
                var source = ((Struct) event.record().value()).getStruct("source");
                batch.add(source.getString("table"), key.get("id"));
              }
              batch.unlink();
              if (!events.isEmpty()) {
                // An offset covers all before it.
                committer.markProcessed(events.get(events.size() - 1));
              }
              committer.markBatchFinished();
            })
        .build()
        .run();
  }
}

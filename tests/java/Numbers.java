import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A source that counts up to the number in its file, and a sink that appends to its file. */
public final class Numbers {
    private static final Map<String, String> PARTITION = Map.of("counter", "only");

    private Numbers() {}

    public static final class Source extends SourceConnector {
        private Map<String, String> settings;

        @Override public String version() { return "1"; }
        @Override public ConfigDef config() { return new ConfigDef(); }
        @Override public void start(Map<String, String> given) { settings = given; }
        @Override public Class<? extends Task> taskClass() { return Counter.class; }
        @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }
        @Override public void stop() {}
    }

    public static final class Counter extends SourceTask {
        private long next;
        private long limit;

        @Override public String version() { return "1"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> settings) {
            Map<String, Object> offset = context.offsetStorageReader().offset(PARTITION);
            next = offset == null ? 0 : (Long) offset.get("next");
            try {
                limit = Long.parseLong(Files.readString(Path.of(settings.get("file"))));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            if (next == limit) {
                Thread.sleep(50);
                return null;
            }
            String value = Long.toString(next++);
            return List.of(new SourceRecord(PARTITION, Map.of("next", next), "numbers", Schema.STRING_SCHEMA, value));
        }
    }

    public static final class Sink extends SinkConnector {
        private Map<String, String> settings;

        @Override public String version() { return "1"; }
        @Override public ConfigDef config() { return new ConfigDef(); }
        @Override public void start(Map<String, String> given) { settings = given; }
        @Override public Class<? extends Task> taskClass() { return Appender.class; }
        @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }
        @Override public void stop() {}
    }

    public static final class Appender extends SinkTask {
        private Path file;

        @Override public String version() { return "1"; }
        @Override public void start(Map<String, String> settings) { file = Path.of(settings.get("file")); }
        @Override public void stop() {}

        @Override
        public void put(Collection<SinkRecord> records) {
            List<String> lines = records.stream().map(record -> record.value().toString()).toList();
            try {
                Files.write(file, lines, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }
}

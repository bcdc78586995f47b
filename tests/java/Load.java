import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The benchmark's Java client. For each line "ADDRESS TOPIC CODEC" it writes a file's lines, or with "read" reads as many. */
public final class Load {
    private Load() {}

    private static void write(String address, String topic, String codec, List<String> events) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            events.forEach(event -> producer.send(new ProducerRecord<>(topic, event)));
        }
    }

    private static void read(String address, String topic, int count) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "group.id", topic, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int left = count; left > 0;) {
                left -= consumer.poll(Duration.ofSeconds(1)).count();
            }
        }
    }

    public static void main(String[] arguments) throws IOException {
        List<String> events = Files.readAllLines(Path.of(arguments[0]));
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().forEach(line -> {
            String[] words = line.split(" ");
            if (words[2].equals("read")) {
                read(words[0], words[1], events.size());
            } else {
                write(words[0], words[1], words[2], events);
            }
            System.out.println("done");
        });
    }
}

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.testcontainers.kafka.KafkaContainer;
import org.testcontainers.utility.DockerImageName;

/** Starts the image with Testcontainers' stock module, writes a record, and prints it as a group reads it. */
public class RoundTrip {
    public static void main(String[] arguments) throws Exception {
        var image = DockerImageName.parse("localhost/ottla:latest").asCompatibleSubstituteFor("apache/kafka");
        try (var kafka = new KafkaContainer(image)) {
            kafka.start();
            Map<String, Object> settings =
                Map.of("bootstrap.servers", kafka.getBootstrapServers(), "group.id", "g", "auto.offset.reset", "earliest");
            try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
                 var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                producer.send(new ProducerRecord<>("greetings", "hello")).get();
                consumer.subscribe(List.of("greetings"));
                consumer.poll(Duration.ofSeconds(60)).forEach(record -> System.out.println(record.value()));
            }
        }
    }
}

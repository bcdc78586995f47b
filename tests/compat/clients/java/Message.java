import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A record as the runner writes it. */
record Message(int partition, long offset, long timestamp, String key, String value, List<List<String>> headers) {
    static Message of(ConsumerRecord<String, String> record) {
        var headers = new ArrayList<List<String>>();
        record.headers().forEach(it -> headers.add(List.of(it.key(), new String(it.value(), StandardCharsets.UTF_8))));
        return new Message(
                record.partition(), record.offset(), record.timestamp(), record.key(), record.value(), headers);
    }

    ProducerRecord<String, String> to(String topic) {
        var record = new ProducerRecord<>(topic, partition, timestamp, key, value);
        headers.forEach(it -> record.headers().add(it.get(0), it.get(1).getBytes(StandardCharsets.UTF_8)));
        return record;
    }
}

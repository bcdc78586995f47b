import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Runs Java consumers for the tests. It answers each line of its input with one line.
 *
 * <pre>
 * join NAME TOPIC,TOPIC KEY=VALUE...
 * owned NAME
 * leave NAME
 * </pre>
 */
public final class Consumers {
    private Consumers() {}

    private static final class Member extends Thread {
        private final Map<String, Object> settings = new HashMap<>();
        private final List<String> topics;
        private volatile String owned = "";
        private volatile boolean leaving;

        Member(List<String> words) {
            topics = List.of(words.get(2).split(","));
            for (String setting : words.subList(3, words.size())) {
                String[] parts = setting.split("=", 2);
                settings.put(parts[0], parts[1]);
            }
            setDaemon(true);
        }

        @Override
        public void run() {
            try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
                consumer.subscribe(topics);
                while (!leaving) {
                    consumer.poll(Duration.ofMillis(50));
                    owned = consumer.assignment().stream().map(Object::toString).collect(Collectors.joining(" "));
                }
            }
        }
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        var members = new HashMap<String, Member>();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            List<String> words = List.of(line.split(" "));
            Member member = members.computeIfAbsent(words.get(1), name -> new Member(words));
            switch (words.get(0)) {
                case "join" -> member.start();
                case "leave" -> {
                    members.remove(words.get(1)).leaving = true;
                    member.join();
                }
                default -> System.out.print(member.owned);
            }
            System.out.println();
        }
    }
}

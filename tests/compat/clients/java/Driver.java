import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonParser;
import com.google.gson.ToNumberPolicy;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The driver of the Java client. It uses only what the old and the new release have in common. */
public final class Driver {
    private static final Gson JSON =
            new GsonBuilder().serializeNulls().setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE).create();
    private static final PrintStream OUTPUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    private static final Duration POLL = Duration.ofMillis(100);

    private record Request(Map<String, Object> settings, Map<String, Object> producer, String name, String topic,
            String to, List<Message> records, int count, short replicas, long timestamp, String key, String value,
            boolean commit) {}

    private final Map<String, Member> members = new HashMap<>();
    private KafkaProducer<String, String> producer;
    private Admin admin;

    private Driver() {}

    private static final class Member extends Thread {
        private final Request request;
        private volatile boolean leaving;

        Member(Request request) {
            this.request = request;
        }

        @Override
        public void run() {
            try (var consumer = consumer(request.settings)) {
                consumer.subscribe(List.of(request.topic));
                while (!leaving) {
                    consumer.poll(POLL).forEach(it -> say(Map.of("consumer", request.name, "record", Message.of(it))));
                }
            } catch (RuntimeException error) {
                error.printStackTrace();
                say(Map.of("consumer", request.name, "error", error.toString()));
            }
        }
    }

    private static void say(Map<String, Object> line) {
        OUTPUT.println(JSON.toJson(line));
    }

    private static String version() throws IOException {
        var properties = new Properties();
        try (var file = Admin.class.getResourceAsStream("/kafka/kafka-version.properties")) {
            properties.load(file);
        }
        return properties.getProperty("version");
    }

    private static KafkaConsumer<String, String> consumer(Map<String, Object> settings) {
        return new KafkaConsumer<>(Settings.translate(settings), new StringDeserializer(), new StringDeserializer());
    }

    private void openProducer(Map<String, Object> settings) {
        var translated = Settings.translate(settings);
        translated.put("acks", "all");
        producer = new KafkaProducer<>(translated, new StringSerializer(), new StringSerializer());
        if (settings.containsKey("transactional.id")) {
            producer.initTransactions();
        }
    }

    private void send(String topic, List<Message> records) throws Exception {
        for (Future<?> delivery : records.stream().map(it -> producer.send(it.to(topic))).toList()) {
            delivery.get();
        }
    }

    private void end(boolean commit) {
        if (commit) {
            producer.commitTransaction();
        } else {
            producer.abortTransaction();
        }
    }

    private void relay(Request request) throws Exception {
        openProducer(request.producer);
        try (var consumer = consumer(request.settings)) {
            consumer.subscribe(List.of(request.topic));
            var records = new ArrayList<Message>();
            while (records.size() < request.count) {
                consumer.poll(POLL).forEach(it -> records.add(Message.of(it)));
            }
            producer.beginTransaction();
            send(request.to, records);
            var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
            consumer.assignment().forEach(it -> offsets.put(it, new OffsetAndMetadata(consumer.position(it))));
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            end(request.commit);
        }
        producer.close();
    }

    private static long offsetAt(Request request) {
        try (var consumer = consumer(request.settings)) {
            var partition = new TopicPartition(request.topic, 0);
            var found = consumer.offsetsForTimes(Map.of(partition, request.timestamp)).get(partition);
            return found == null ? -1 : found.offset();
        }
    }

    /** The method that gives a description was renamed between the releases. */
    private int countPartitions(String topic) throws Exception {
        var result = admin.describeTopics(List.of(topic));
        var method = version().startsWith("2.") ? "all" : "allTopicNames";
        var topics = (Map<?, ?>) ((Future<?>) result.getClass().getMethod(method).invoke(result)).get();
        return ((TopicDescription) topics.get(topic)).partitions().size();
    }

    // The old release has no other way to list groups.
    @SuppressWarnings({"deprecation", "removal"})
    private List<String> listGroups() throws Exception {
        return admin.listConsumerGroups().all().get().stream().map(it -> it.groupId()).toList();
    }

    private Object handle(String action, Request request) throws Exception {
        var topic = request.topic;
        var resource = topic == null ? null : new ConfigResource(ConfigResource.Type.TOPIC, topic);
        switch (action) {
            case "version" -> {
                return version();
            }
            case "open_producer" -> openProducer(request.settings);
            case "send" -> send(topic, request.records);
            case "begin" -> producer.beginTransaction();
            case "end" -> end(request.commit);
            case "close_producer" -> producer.close();
            case "join" -> members.computeIfAbsent(request.name, name -> new Member(request)).start();
            case "leave" -> {
                var member = members.remove(request.name);
                member.leaving = true;
                member.join();
            }
            case "relay" -> relay(request);
            case "offset_at" -> {
                return offsetAt(request);
            }
            case "open_admin" -> admin = Admin.create(Settings.translate(request.settings));
            case "create_topic" -> {
                var wanted = new NewTopic(topic, request.count, request.replicas);
                admin.createTopics(List.of(wanted.configs(Map.of(request.key, request.value)))).all().get();
            }
            case "grow_topic" ->
                admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(request.count))).all().get();
            case "count_partitions" -> {
                return countPartitions(topic);
            }
            case "write_setting" -> {
                var change = new AlterConfigOp(new ConfigEntry(request.key, request.value), AlterConfigOp.OpType.SET);
                admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
            }
            case "read_setting" -> {
                return admin.describeConfigs(List.of(resource)).all().get().get(resource).get(request.key).value();
            }
            case "list_groups" -> {
                return listGroups();
            }
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "close_admin" -> admin.close();
            default -> throw new IllegalArgumentException(action);
        }
        return null;
    }

    public static void main(String[] arguments) throws IOException {
        var driver = new Driver();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null;) {
            var request = JsonParser.parseString(line).getAsJsonObject();
            try {
                var answer = driver.handle(request.get("do").getAsString(), JSON.fromJson(request, Request.class));
                say(Collections.singletonMap("ok", answer));
            } catch (Exception error) {
                error.printStackTrace();
                say(Map.of("error", error.toString()));
            }
        }
        System.exit(0);
    }
}

import java.util.HashMap;
import java.util.Map;

/** From librdkafka's settings to Java's. Most are the same. */
final class Settings {
    private static final Map<String, String> ASSIGNORS = Map.of(
            "range", "RangeAssignor",
            "roundrobin", "RoundRobinAssignor",
            "sticky", "StickyAssignor",
            "cooperative-sticky", "CooperativeStickyAssignor");

    private Settings() {}

    static Map<String, Object> translate(Map<String, Object> given) {
        var settings = new HashMap<String, Object>();
        given.forEach((key, value) -> settings.put(key, value.toString()));
        settings.computeIfPresent("partition.assignment.strategy",
                (key, name) -> "org.apache.kafka.clients.consumer." + ASSIGNORS.get(name));
        if (settings.containsKey("ssl.ca.location")) {
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", settings.remove("ssl.ca.location"));
        }
        if (settings.containsKey("sasl.mechanism")) {
            var module = settings.get("sasl.mechanism").equals("PLAIN") ? "plain.Plain" : "scram.Scram";
            settings.put("sasl.jaas.config",
                    "org.apache.kafka.common.security.%sLoginModule required username=\"%s\" password=\"%s\";"
                            .formatted(module, settings.remove("sasl.username"), settings.remove("sasl.password")));
        }
        return settings;
    }
}

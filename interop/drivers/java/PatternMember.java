import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Prints the values of every topic that the broker finds to match a pattern, until it is killed.
 * Usage: PatternMember ADDRESS GROUP PATTERN [KEY=VALUE]...
 */
final class PatternMember {
    public static void main(String[] args) {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", args[0], "group.id", args[1]));
        for (String setting : List.of(args).subList(3, args.length)) {
            String[] parts = setting.split("=", 2);
            config.put(parts[0], parts[1]);
        }
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(new SubscriptionPattern(args[2]));
            while (true) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.println(record.value()));
            }
        }
    }
}

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Share consumers with default settings, which accept every record until they are killed. Each time
 * that they have got so many more records, it prints a line.
 * Usage: ShareLoad ADDRESS GROUP TOPIC CONSUMERS RECORDS
 */
final class ShareLoad {
    public static void main(String[] args) {
        var total = new AtomicLong();
        long round = Long.parseLong(args[4]);
        Runnable consume = () -> {
            Map<String, Object> config = Map.of("bootstrap.servers", args[0], "group.id", args[1]);
            var bytes = new ByteArrayDeserializer();
            try (var consumer = new KafkaShareConsumer<>(config, bytes, bytes)) {
                consumer.subscribe(List.of(args[2]));
                while (true) {
                    int count = consumer.poll(Duration.ofSeconds(1)).count();
                    long after = total.addAndGet(count);
                    if (after / round > (after - count) / round) {
                        System.out.println(after);
                    }
                }
            }
        };
        for (int left = Integer.parseInt(args[3]); left > 0; left--) {
            new Thread(consume).start();
        }
    }
}

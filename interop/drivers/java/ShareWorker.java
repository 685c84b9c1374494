import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Does the jobs of a share group until it is killed, and prints what `harness/jobs.py` describes.
 * Usage: ShareWorker ADDRESS GROUP TOPIC
 */
final class ShareWorker {
    public static void main(String[] args) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", args[0], "group.id", args[1], "share.acknowledgement.mode", "explicit");
        try (var consumer = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[2]));
            while (true) {
                long began = System.nanoTime();
                try {
                    var records = consumer.poll(Duration.ofMillis(100));
                    records.forEach(record -> consumer.acknowledge(record, verdict(record.value())));
                    var all = records.partitions().stream().flatMap(place -> records.records(place).stream()).toList();
                    print("got", began, all.stream().map(record -> record.value()).toList());
                    consumer.commitSync().forEach((place, failure) -> {
                        var done = records.records(place.topicPartition()).stream().map(record -> record.value());
                        print("done", System.nanoTime(), done.filter(job -> failure.isEmpty()).toList());
                    });
                } catch (KafkaException failure) {
                    System.err.println(failure);
                }
            }
        }
    }

    private static AcknowledgeType verdict(String job) {
        return job.endsWith("007") ? AcknowledgeType.REJECT
                : job.endsWith("0013") ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
    }

    private static void print(String event, long time, List<String> jobs) {
        if (!jobs.isEmpty()) {
            System.out.println(jobs.stream().collect(Collectors.joining(" ", event + " " + time + " ", "")));
        }
    }
}

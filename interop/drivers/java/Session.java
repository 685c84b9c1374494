import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs transactions as standard input directs. harness/clients/session.py describes the commands. */
final class Session {
    private static final Duration POLL = Duration.ofMillis(100);

    private final String address;
    private final Map<String, KafkaProducer<String, String>> producers = new HashMap<>();

    private Session(String address) {
        this.address = address;
    }

    static void serve(String address) throws IOException, InterruptedException {
        var session = new Session(address);
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            try {
                System.out.println("ok " + String.join(" ", session.execute(line.split(" "))));
            } catch (KafkaException | ExecutionException refusal) {
                System.out.println(("error " + refusal + " " + refusal.getCause()).replace('\n', ' '));
            }
        }
    }

    private List<String> execute(String[] words) throws ExecutionException, InterruptedException {
        switch (words[0]) {
            case "begin" -> producers.computeIfAbsent(words[1], name -> producer(words[2])).beginTransaction();
            case "send" -> producers.get(words[1])
                    .send(new ProducerRecord<>(words[2], Integer.valueOf(words[3]), null, words[4]))
                    .get();
            case "end" -> end(producers.get(words[1]), words[2]);
            case "copy" -> copy(words[1], words[2], words[3], Integer.parseInt(words[4]), words[5]);
            case "read" -> {
                return read(words[1], words[2], words[3]);
            }
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
        return List.of();
    }

    private void copy(String group, String source, String sink, int count, String outcome) {
        try (var producer = producer(group);
                var consumer = consumer("read_committed", Map.of("group.id", group, "max.poll.records", 1))) {
            consumer.subscribe(List.of(source));
            producer.beginTransaction();
            var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
            for (int copied = 0; copied < count; ) {
                var records = consumer.poll(POLL);
                for (var record : records) {
                    producer.send(new ProducerRecord<>(sink, record.value().toUpperCase(Locale.ROOT)));
                }
                offsets.putAll(records.nextOffsets());
                copied += records.count();
            }
            producer.flush();
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            end(producer, outcome);
        }
    }

    private List<String> read(String topic, String isolation, String last) {
        var values = new ArrayList<String>();
        try (var consumer = consumer(isolation, Map.of())) {
            consumer.assign(List.of(new TopicPartition(topic, 0)));
            while (!values.contains(last)) {
                consumer.poll(POLL).forEach(record -> values.add(record.value()));
            }
        }
        return values;
    }

    private static void end(KafkaProducer<?, ?> producer, String outcome) {
        if (outcome.equals("commit")) {
            producer.commitTransaction();
        } else {
            producer.abortTransaction();
        }
    }

    private KafkaProducer<String, String> producer(String transactionalId) {
        Map<String, Object> config = Map.of("bootstrap.servers", address, "transactional.id", transactionalId);
        var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    private KafkaConsumer<String, String> consumer(String isolation, Map<String, Object> more) {
        var config = new HashMap<>(more);
        config.put("bootstrap.servers", address);
        config.put("isolation.level", isolation);
        config.put("auto.offset.reset", "earliest");
        config.put("enable.auto.commit", false);
        // Closing waits for the fetch in progress.
        config.put("fetch.max.wait.ms", 50);
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }
}

import java.io.FileReader;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Secured TOPIC PROPERTIES...: with each file, writes a record, reads it back, and prints "ok" or the error. */
final class Secured {
    public static void main(String[] args) throws IOException, InterruptedException {
        for (String file : List.of(args).subList(1, args.length)) {
            var config = new Properties();
            try (var reader = new FileReader(file)) {
                config.load(reader);
            }
            try {
                System.out.println(roundTrip(config, new TopicPartition(args[0], 0)));
            } catch (ExecutionException | KafkaException error) {
                System.out.println((error + ": " + error.getCause()).replace('\n', ' '));
            }
        }
    }

    private static String roundTrip(Properties config, TopicPartition place)
            throws ExecutionException, InterruptedException {
        long offset;
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            offset = producer.send(new ProducerRecord<>(place.topic(), "hello")).get().offset();
        }
        config.put("fetch.max.wait.ms", "10");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(place));
            consumer.seek(place, offset);
            var read = consumer.poll(Duration.ofMinutes(1)).iterator();
            return read.hasNext() && read.next().value().equals("hello") ? "ok" : "it was not read back";
        }
    }
}

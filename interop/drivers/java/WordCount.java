import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;

/**
 * A Kafka Streams application that writes each word of its input with its count so far, as text.
 * Usage: WordCount INPUT OUTPUT GATES [KEY=VALUE]...
 *
 * <p>After writing the count of a word that begins with "gate", it waits until the directory GATES
 * has a file of that name. That lets a test act while a transaction is certain to be open.
 */
final class WordCount {
    public static void main(String[] args) {
        var config = new Properties();
        for (String setting : List.of(args).subList(3, args.length)) {
            String[] parts = setting.split("=", 2);
            config.put(parts[0], parts[1]);
        }

        var text = Serdes.String();
        var builder = new StreamsBuilder();
        KStream<String, String> counts = builder.stream(args[0], Consumed.with(text, text))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with(text, text))
                .count(Materialized.as("counts"))
                .toStream()
                .mapValues(count -> count.toString());
        counts.to(args[1], Produced.with(text, text));
        counts.filter((word, count) -> word.startsWith("gate"))
                .foreach((word, count) -> waitFor(Path.of(args[2], word)));

        new KafkaStreams(builder.build(), config).start();
    }

    private static void waitFor(Path file) {
        while (!Files.exists(file)) {
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(10));
        }
    }
}

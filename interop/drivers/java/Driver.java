import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Moves records between the standard streams and a broker, through the Java client.
 * harness/clients/driver.py describes the commands and the line format.
 */
final class Driver {
    private static final String NULL = "-";

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "produce" -> produce(args[1], args[2], args[3]);
            case "consume" -> consume(args[1], new TopicPartition(args[2], 0));
            case "session" -> Session.serve(args[1]);
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private static void produce(String address, String topic, String codec)
            throws IOException, ExecutionException, InterruptedException {
        Map<String, Object> config = Map.of("bootstrap.servers", address, "compression.type", codec);
        var bytes = new ByteArraySerializer();
        try (var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
                var producer = new KafkaProducer<>(config, bytes, bytes)) {
            var sends = new ArrayList<Future<?>>();
            in.lines().forEach(line -> sends.add(producer.send(parse(topic, line))));
            for (var send : sends) {
                send.get();
            }
        }
    }

    private static void consume(String address, TopicPartition partition) {
        Map<String, Object> config = Map.of("bootstrap.servers", address);
        var bytes = new ByteArrayDeserializer();
        try (var out = new PrintWriter(System.out, false, UTF_8);
                var consumer = new KafkaConsumer<>(config, bytes, bytes)) {
            var assignment = List.of(partition);
            consumer.assign(assignment);
            consumer.seekToBeginning(assignment);
            long end = consumer.endOffsets(assignment).get(partition);
            while (consumer.position(partition) < end) {
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> out.println(format(record)));
            }
        }
    }

    private static ProducerRecord<byte[], byte[]> parse(String topic, String line) {
        String[] fields = line.split(",", -1);
        var record = new ProducerRecord<>(topic, parseField(fields[0]), parseField(fields[1]));
        for (int i = 2; i < fields.length; i += 2) {
            record.headers().add(new String(parseField(fields[i]), UTF_8), parseField(fields[i + 1]));
        }
        return record;
    }

    private static String format(ConsumerRecord<byte[], byte[]> record) {
        var line = new StringJoiner(",");
        line.add(formatField(record.key())).add(formatField(record.value()));
        for (var header : record.headers()) {
            line.add(formatField(header.key().getBytes(UTF_8))).add(formatField(header.value()));
        }
        return line.toString();
    }

    private static byte[] parseField(String text) {
        return text.equals(NULL) ? null : HexFormat.of().parseHex(text);
    }

    private static String formatField(byte[] field) {
        return field == null ? NULL : HexFormat.of().formatHex(field);
    }
}

import java.io.IOException;
import java.io.OutputStream;
import java.time.Duration;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Commits and aborts seeded transactions until standard input closes, and prints their history.
 * harness/faults/java_load.py describes the arguments and the lines.
 */
final class TransactionLoad {
    private static final int TRIES = 10;

    private final String address;
    private final String topic;
    private final int partitions;
    private final Random random;
    private long nextValue;
    private volatile boolean isStopping;

    private TransactionLoad(String[] args) {
        address = args[0];
        topic = args[1];
        partitions = Integer.parseInt(args[2]);
        random = new Random(Long.parseLong(args[3]));
    }

    public static void main(String[] args) {
        var load = new TransactionLoad(args);
        var listener = new Thread(load::awaitStop);
        listener.setDaemon(true);
        listener.start();
        load.run();
    }

    private void awaitStop() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException broken) {
            // That is a way to close it too.
        }
        isStopping = true;
    }

    /** After an error that ends a producer, the next one takes over its id. */
    private void run() {
        while (!isStopping) {
            var producer = producer();
            try {
                insist(producer::initTransactions);
                while (!isStopping) {
                    transact(producer);
                }
            } catch (KafkaException | IllegalStateException failure) {
                report("replaced", failure);
            }
            producer.close(Duration.ZERO);
        }
        // This ends whatever the last one left open.
        try (var producer = producer()) {
            insist(producer::initTransactions);
        }
    }

    private void transact(KafkaProducer<String, String> producer) {
        producer.beginTransaction();
        System.out.println("begin");
        try {
            for (int left = 1 + random.nextInt(12); left > 0; left--) {
                send(producer, random.nextInt(partitions), nextValue++);
            }
            if (random.nextDouble() < 0.7) {
                System.out.println("outcome unknown");
                insist(producer::commitTransaction);
                System.out.println("outcome committed");
                return;
            }
            producer.flush();
        } catch (KafkaException failure) {
            // If it is not one that an abort can follow, the abort says so.
            report("refused", failure);
        }
        insist(producer::abortTransaction);
        System.out.println("outcome aborted");
    }

    private void send(KafkaProducer<String, String> producer, int partition, long value) {
        System.out.println("send " + partition + " " + value);
        var record = new ProducerRecord<String, String>(topic, partition, null, String.format(Locale.ROOT, "%0100d", value));
        producer.send(record, (stored, failure) -> {
            if (failure != null) {
                report("failed", failure);
            } else if (stored.hasOffset()) {
                System.out.println("stored " + partition + " " + value + " " + stored.offset());
            }
        });
    }

    private static void report(String what, Exception failure) {
        System.out.println((what + " " + failure + " " + failure.getCause()).replace('\n', ' '));
    }

    /** A call that has timed out may still take effect, and only the same call may follow it. */
    private static void insist(Runnable call) {
        for (int tries = 1; ; tries++) {
            try {
                call.run();
                return;
            } catch (TimeoutException timeout) {
                if (tries == TRIES) {
                    throw timeout;
                }
            }
        }
    }

    private KafkaProducer<String, String> producer() {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", address, "transactional.id", topic));
        config.put("transaction.timeout.ms", 20_000);
        config.put("request.timeout.ms", 3000);
        config.put("max.block.ms", 9000);
        config.put("metadata.max.age.ms", 1000);
        config.put("reconnect.backoff.max.ms", 200);
        config.put("retry.backoff.max.ms", 200);
        return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    }
}

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes orders and reads them back in a group, with Kafka's own client.
 *
 * <p>{@code java -cp 'KAFKA/libs/*' examples/Orders.java [HOST:PORT]}
 */
public final class Orders {
  private static final List<ProducerRecord<String, String>> ORDERS =
      List.of(
          new ProducerRecord<>("orders", "ada", "two lamps"),
          new ProducerRecord<>("orders", "bo", "a chair"));

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    String address = args.length > 0 ? args[0] : "127.0.0.1:9092";
    write(address);
    read(address);
  }

  private static void write(String address) throws ExecutionException, InterruptedException {
    Map<String, Object> settings = Map.of("bootstrap.servers", address);
    var text = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, text, text)) {
      for (var order : ORDERS) {
        // Once this returns, it is on disk.
        producer.send(order).get();
      }
    }
  }

  private static void read(String address) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", address, "group.id", "shipping", "auto.offset.reset", "earliest");
    var text = new StringDeserializer();
    // Closing commits, so the next run goes on from here.
    try (var consumer = new KafkaConsumer<>(settings, text, text)) {
      consumer.subscribe(List.of("orders"));
      for (int seen = 0; seen < ORDERS.size(); ) {
        var records = consumer.poll(Duration.ofMinutes(1));
        if (records.isEmpty()) {
          throw new IllegalStateException("no order has come for a minute");
        }
        records.forEach(r -> System.out.println(r.offset() + " " + r.key() + ": " + r.value()));
        seen += records.count();
      }
    }
  }
}

import static java.util.stream.Collectors.toMap;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeClusterOptions;
import org.apache.kafka.clients.admin.DescribeConfigsOptions;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.TopicListing;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.config.ConfigResource;

/**
 * Makes one AdminClient call and prints its result as JSON, or a refusal as {"error": CLASS}.
 * Usage: AdminCall ADDRESS COMMAND [ARGUMENT]...
 */
final class AdminCall {
    private record Created(String id, int partitions) {}

    private record Topic(String id, List<Partition> partitions) {}

    private record Partition(int index, int leader, List<Integer> replicas, List<Integer> isr) {}

    private record Setting(String value, String source) {}

    private record Cluster(String id, int controller, Map<Integer, String> nodes) {}

    private record Survey(
            Set<AclOperation> allowed,
            Map<String, Short> features,
            Map<String, String> settings,
            Set<String> logDirs,
            Map<String, Boolean> internal,
            Map<String, String> groups,
            String acls) {}

    private record Found(long offset, long timestamp) {}

    private final Admin admin;

    private AdminCall(Admin admin) {
        this.admin = admin;
    }

    public static void main(String[] args) throws Exception {
        Object result;
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            result = new AdminCall(admin).call(args[1], List.of(args).subList(2, args.length));
        } catch (ExecutionException refusal) {
            result = Map.of("error", refusal.getCause().getClass().getSimpleName());
        }
        System.out.println(new ObjectMapper().writeValueAsString(result));
    }

    private Object call(String command, List<String> args) throws Exception {
        return switch (command) {
            case "create" -> create(args.get(0), Integer.parseInt(args.get(1)), args.subList(2, args.size()));
            case "describe" -> describe(args.get(0));
            case "delete" -> admin.deleteTopics(args).all().get();
            case "list" -> admin.listTopics().names().get();
            case "configs" -> configs(args.get(0));
            case "cluster" -> cluster();
            case "survey" -> survey();
            case "offsets" -> offsets(new TopicPartition(args.get(0), 0), args.subList(1, args.size()));
            default -> throw new IllegalArgumentException("unknown command " + command);
        };
    }

    private Created create(String name, int partitions, List<String> settings) throws Exception {
        var configs = settings.stream().map(s -> s.split("=", 2)).collect(toMap(s -> s[0], s -> s[1]));
        var result = admin.createTopics(List.of(new NewTopic(name, Optional.of(partitions), Optional.empty()).configs(configs)));
        return new Created(result.topicId(name).get().toString(), result.numPartitions(name).get());
    }

    private Topic describe(String name) throws Exception {
        var topic = admin.describeTopics(List.of(name)).allTopicNames().get().get(name);
        var partitions = topic.partitions().stream()
                .map(p -> new Partition(p.partition(), p.leader().id(), ids(p.replicas()), ids(p.isr())));
        return new Topic(topic.topicId().toString(), partitions.toList());
    }

    private Map<String, Setting> configs(String name) throws Exception {
        var topic = new ConfigResource(ConfigResource.Type.TOPIC, name);
        return admin.describeConfigs(List.of(topic)).all().get().get(topic).entries().stream()
                .collect(toMap(ConfigEntry::name, entry -> new Setting(entry.value(), entry.source().name())));
    }

    private Cluster cluster() throws Exception {
        var cluster = admin.describeCluster();
        var nodes = cluster.nodes().get().stream().collect(toMap(Node::id, n -> n.host() + ":" + n.port()));
        return new Cluster(cluster.clusterId().get(), cluster.controller().get().id(), nodes);
    }

    /** The questions that a web console or a change-capture connector begins with. */
    private Survey survey() throws Exception {
        var cluster = admin.describeCluster(new DescribeClusterOptions().includeAuthorizedOperations(true));
        Node node = cluster.controller().get();
        var broker = new ConfigResource(ConfigResource.Type.BROKER, node.idString());
        var options = new DescribeConfigsOptions().includeSynonyms(true).includeDocumentation(true);
        var settings = admin.describeConfigs(List.of(broker), options).all().get().get(broker).entries();
        var features = admin.describeFeatures().featureMetadata().get().finalizedFeatures();
        var topics = admin.listTopics(new ListTopicsOptions().listInternal(true)).listings().get();
        return new Survey(
                cluster.authorizedOperations().get(),
                features.entrySet().stream().collect(toMap(Map.Entry::getKey, f -> f.getValue().maxVersionLevel())),
                settings.stream().collect(toMap(ConfigEntry::name, entry -> String.valueOf(entry.value()))),
                admin.describeLogDirs(List.of(node.id())).allDescriptions().get().get(node.id()).keySet(),
                topics.stream().collect(toMap(TopicListing::name, TopicListing::isInternal)),
                admin.listGroups().all().get().stream()
                        .collect(toMap(GroupListing::groupId, group -> group.groupState().orElseThrow().toString())),
                acls());
    }

    private String acls() throws InterruptedException {
        try {
            return admin.describeAcls(AclBindingFilter.ANY).values().get().toString();
        } catch (ExecutionException refusal) {
            return refusal.getCause().getClass().getSimpleName();
        }
    }

    private Map<String, Found> offsets(TopicPartition partition, List<String> queries) throws Exception {
        var answers = new HashMap<String, Found>();
        for (String query : queries) {
            var spec = switch (query) {
                case "earliest" -> OffsetSpec.earliest();
                case "latest" -> OffsetSpec.latest();
                case "max-timestamp" -> OffsetSpec.maxTimestamp();
                default -> OffsetSpec.forTimestamp(Long.parseLong(query));
            };
            var found = admin.listOffsets(Map.of(partition, spec)).partitionResult(partition).get();
            answers.put(query, new Found(found.offset(), found.timestamp()));
        }
        return answers;
    }

    private static List<Integer> ids(List<Node> nodes) {
        return nodes.stream().map(Node::id).toList();
    }
}

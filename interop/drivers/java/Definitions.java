import java.io.File;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;

/**
 * Prints the broker settings and topic configs that releases of Kafka define.
 *
 * <p>Each argument is a directory that is named after a release and has its jars, the oldest first.
 * Each line has these fields, with tabs between them: the release, "broker" or "topic", the name
 * and the default. In the last release that has the name, sample values follow that it accepts.
 */
public final class Definitions {
  private static final String CONFIG_DEF = "org.apache.kafka.common.config.ConfigDef";
  private static final String BROKER = "kafka.server.KafkaConfig";
  private static final String TOPIC = "org.apache.kafka.storage.internals.log.LogConfig";
  private static final Map<String, String> WITH_ZOOKEEPER = Map.of("zookeeper.connect", "none");
  private static final Map<String, String> WITH_KRAFT =
      Map.of(
          "node.id", "1",
          "process.roles", "broker",
          "controller.listener.names", "CONTROLLER",
          "controller.quorum.voters", "99@localhost:9093");
  private static final Set<String> SAMPLED = new HashSet<>();
  private static final List<String> NUMBERS =
      List.of(
          "-9223372036854775808", "-2147483648", "-2", "-1", "0", "0.5", "1", "32767", "2147483647",
          "9223372036854775807");

  private Definitions() {}

  public static void main(String[] arguments) throws Exception {
    for (int place = arguments.length - 1; place >= 0; place--) {
      File directory = new File(arguments[place]);
      List<URL> jars = new ArrayList<>();
      for (File jar : directory.listFiles()) {
        jars.add(jar.toURI().toURL());
      }
      ClassLoader parent = ClassLoader.getPlatformClassLoader();
      try (URLClassLoader release = new URLClassLoader(jars.toArray(URL[]::new), parent)) {
        Thread.currentThread().setContextClassLoader(release);
        print(directory.getName(), "broker", keys(release, BROKER + "$", "node.id"));
        boolean hasMoved = release.getResource(TOPIC.replace('.', '/') + ".class") != null;
        String topic = hasMoved ? TOPIC : "kafka.log.LogConfig$";
        print(directory.getName(), "topic", keys(release, topic, "retention.ms"));
      }
    }
  }

  /** The keys of the `ConfigDef` that has this `name`, in a field of a class or a Scala object. */
  private static Map<?, ?> keys(ClassLoader release, String owner, String name) throws Exception {
    Class<?> definitions = release.loadClass(CONFIG_DEF);
    for (Field field : Class.forName(owner, true, release).getDeclaredFields()) {
      if (definitions.isAssignableFrom(field.getType())) {
        field.setAccessible(true);
        Map<?, ?> keys = (Map<?, ?>) definitions.getMethod("configKeys").invoke(field.get(null));
        if (keys.containsKey(name)) {
          return keys;
        }
      }
    }
    throw new NoSuchFieldException(owner + " has no definition of " + name);
  }

  private static void print(String release, String scope, Map<?, ?> keys) throws Exception {
    for (Object key : keys.values()) {
      String name = (String) field(key, "name");
      List<String> line = new ArrayList<>(List.of(release, scope, name, defaultOf(key)));
      if (SAMPLED.add(scope + name)) {
        for (String sample : samples(key)) {
          if (accepts(key, sample) && (scope.equals("topic") || starts(release, name, sample))) {
            line.add(sample);
          }
        }
      }
      System.out.println(String.join("\t", line));
    }
  }

  private static String defaultOf(Object key) throws Exception {
    Object value = field(key, "defaultValue");
    if (value instanceof List<?> items) {
      return String.join(",", items.stream().map(String::valueOf).toList());
    } else if (value instanceof Class<?> type) {
      return type.getName();
    }
    // A setting that must be given has a bare object in the place of its default.
    return value == null || value.getClass() == Object.class ? "" : value.toString();
  }

  /** Whether a broker's settings pass Kafka's checks of them all together, with this one added. */
  private static boolean starts(String release, String name, String value) throws Exception {
    Properties settings = new Properties();
    settings.putAll(release.compareTo("4") < 0 ? WITH_ZOOKEEPER : WITH_KRAFT);
    settings.put(name, value);
    Class<?> broker = Thread.currentThread().getContextClassLoader().loadClass(BROKER);
    try {
      broker.getMethod("fromProps", Properties.class, boolean.class).invoke(null, settings, false);
      return true;
    } catch (InvocationTargetException refusal) {
      return false;
    }
  }

  /** The ends of the number ranges, both booleans, and each word and number that the validator names. */
  private static Set<String> samples(Object key) throws Exception {
    String type = field(key, "type").toString();
    Object validator = field(key, "validator");
    String rule = validator == null ? "" : validator.toString();
    Set<String> samples = new LinkedHashSet<>();
    if (type.equals("BOOLEAN")) {
      samples.addAll(List.of("true", "false", "TRUE"));
    } else if (List.of("SHORT", "INT", "LONG", "DOUBLE").contains(type)) {
      samples.addAll(NUMBERS);
    }
    if (rule.startsWith("[") && rule.endsWith("]")) {
      samples.addAll(List.of(rule.substring(1, rule.length() - 1).split(", ?")));
    }
    samples.removeAll(List.of("", "..."));
    return samples;
  }

  private static boolean accepts(Object key, String value) throws Exception {
    Object name = field(key, "name");
    Object type = field(key, "type");
    Object validator = field(key, "validator");
    ClassLoader release = key.getClass().getClassLoader();
    Method parse =
        release.loadClass(CONFIG_DEF).getMethod("parseType", String.class, Object.class, type.getClass());
    Method check =
        release.loadClass(CONFIG_DEF + "$Validator").getMethod("ensureValid", String.class, Object.class);
    try {
      Object parsed = parse.invoke(null, name, value, type);
      if (validator != null) {
        check.invoke(validator, name, parsed);
      }
      return true;
    } catch (InvocationTargetException refusal) {
      return false;
    }
  }

  private static Object field(Object key, String name) throws Exception {
    return key.getClass().getField(name).get(key);
  }
}

<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of one release of Kafka's broker. `interop/install` gives the version. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>chiplog</groupId>
  <artifactId>kafka-release</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${release}</version>
    </dependency>
    <!-- Kafka's artifacts bring no logging backend, and a failure needs its log. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>

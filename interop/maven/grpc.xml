<?xml version="1.0" encoding="UTF-8"?>
<!-- Names one of Apache's gRPC clients for the harness to download. It builds nothing. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>sprocket</groupId>
  <artifactId>interop-grpc</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>${client.artifact}</artifactId>
      <version>${client.version}</version>
    </dependency>
  </dependencies>
</project>

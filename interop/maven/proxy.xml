<?xml version="1.0" encoding="UTF-8"?>
<!-- Names Apache's proxy for the harness to download. It builds nothing. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>sprocket</groupId>
  <artifactId>interop-proxy</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-proxy</artifactId>
      <version>5.5.1</version>
    </dependency>
  </dependencies>
</project>
